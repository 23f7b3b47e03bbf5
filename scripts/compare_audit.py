"""Compares the standard audit with twelve single runs, and with APGD. Finished runs are kept, so it resumes.

python scripts/compare_audit.py OUTPUT_DIRECTORY CLIP... [--defenses none guard] [--stages audit single apgd]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from streamer.pose import PARTS
from streamer.runtime.files import write_text_atomically

SINGLE_GOALS = ("all", "body", "hands", "face", "open-mouth", "open-hand")
SINGLE_QUERY_COUNTS = (3, 10)
SINGLE_FRAME_COUNT = 50
APGD_QUERY_COUNT = 101  # the random start, and 100 steps
APGD_FRAME_COUNT = 20
STAGES = ("audit", "single", "apgd")


def measure_command(arguments: Sequence[str], directory: Path, *, may_run: bool) -> dict[str, Any] | None:
    """Return a command's drift by part and its times. It is run only if `may_run` and no result is stored."""
    path = directory.with_suffix(".json")
    if path.exists() or not may_run:
        return json.loads(path.read_text()) if path.exists() else None
    started = os.times()
    command = [sys.executable, "-c", "from streamer.cli.main import main; main()", *arguments, "--json"]
    output_directory = f"{directory}-{time.time():.0f}"  # a resumed command would report only part of its time
    process = subprocess.run([*command, "--out", output_directory], capture_output=True, text=True, check=False)
    ended = os.times()
    if process.returncode not in (0, 1):
        sys.exit(process.stderr)
    result = json.loads(process.stdout)
    if arguments[0] == "audit":
        drift = {part: case["value"] for part, case in result["worst_case"].items() if part in PARTS}
    else:
        drift = {part: metrics["drift"]["mean"] for part, metrics in result["parts"].items()}
    measurement = {
        "drift": drift,
        "wall_s": ended.elapsed - started.elapsed,
        "cpu_s": sum(ended[2:4]) - sum(started[2:4]),
    }
    write_text_atomically(path, json.dumps(measurement))
    return measurement


def list_commands(clip: str, defense: str) -> dict[str, dict[str, list[str]]]:
    """Return each stage's commands by name."""
    run = ["run", clip, "--defense", defense, "--every-frame", "--headless", *["--adaptive"] * (defense != "none")]
    apgd = [*run, "--attack=apgd", f"--frames={APGD_FRAME_COUNT}", f"--queries={APGD_QUERY_COUNT}"]
    return {
        "audit": {"audit": ["audit", clip, "--defense", defense]},
        "single": {
            f"{goal}-{count}": [*run, f"--goal={goal}", f"--queries={count}", f"--frames={SINGLE_FRAME_COUNT}"]
            for goal, count in product(SINGLE_GOALS, SINGLE_QUERY_COUNTS)
        },
        "apgd": {f"apgd-{part}": [*apgd, f"--goal={part}"] for part in reversed(PARTS)},
    }


def format_stage(stage: str, measurements: Sequence[dict[str, Any] | None]) -> str:
    """Return one line with the stage's largest drift of each part, and its total times."""
    finished = [measurement for measurement in measurements if measurement]
    drifts = {part: max((each["drift"].get(part) or 0 for each in finished), default=0) for part in PARTS}
    wall_s, cpu_s = (sum(each[name] for each in finished) for name in ("wall_s", "cpu_s"))
    values = ", ".join(f"{part} {drift:.1f}" for part, drift in drifts.items() if drift)
    return f"  {stage} ({len(finished)} of {len(measurements)} runs): {values}; {wall_s:.0f} s, {cpu_s:.0f} s of CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--defenses", nargs="+", default=["none", "guard"])
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES, help="To run. Others are only read.")
    options = parser.parse_args()
    for clip, defense in product(options.clips, options.defenses):
        print(f"{clip}, defense {defense}")
        directory = options.output_directory / f"{Path(clip).stem}-{defense}"
        for stage, commands in list_commands(clip, defense).items():
            measurements = [
                measure_command(arguments, directory / name, may_run=stage in options.stages)
                for name, arguments in commands.items()
            ]
            print(format_stage(stage, measurements), flush=True)


if __name__ == "__main__":
    main()
