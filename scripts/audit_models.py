"""Runs the quick audit on each real model, and prints the robustness table as Markdown.

python scripts/audit_models.py OUTPUT_DIRECTORY --models DIRECTORY --body CLIP... --hands CLIP... --face CLIP...

A row is audited if its part has clips and its model file is under --models; configs/models/ says where to get the
files. A finished audit of the same clips is kept, so the command resumes. Without clips it only prints the table.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamer.audit.journal import JOURNAL_FILE
from streamer.audit.result import JSON_FILE, AuditResult
from streamer.metrics.formatting import format_length
from streamer.metrics.limits import DEFAULT_LIMIT_MM, get_part_limit
from streamer.pose import PARTS, Part
from streamer.runtime.files import write_text_atomically

DESCRIPTION_DIRECTORY = Path(__file__).resolve().parents[1] / "configs" / "models"
CPU_TIME_FILE = "cpu_seconds.json"
COLUMNS = (
    "Model",
    "Part",
    "Clips",
    "Worst drift",
    "Floor",
    "Times the floor",
    "Drift / floor, of the size",
    "Goal",
    "Failed checks",
    "Breaking PSNR",
    "CPU time",
)


class Row(NamedTuple):
    """One part of one model."""

    label: str
    part: Part
    estimator: str  # a built-in name, or the name of a model file

    @property
    def is_builtin(self) -> bool:
        return not Path(self.estimator).suffix


ROWS = {
    "mediapipe-lite": Row("MediaPipe Holistic, lite", "body", "mediapipe-lite"),
    "mediapipe": Row("MediaPipe Holistic, full", "body", "mediapipe"),
    "mediapipe-heavy": Row("MediaPipe Holistic, heavy", "body", "mediapipe-heavy"),
    "movenet": Row("MoveNet Lightning, 8-bit", "body", "movenet_single_pose_lightning_ptq.tflite"),
    "efficientpose": Row("EfficientPose II Lite", "body", "EfficientPoseII_LITE.tflite"),
    "rtmpose": Row("RTMPose-m", "body", "rtmpose-m.onnx"),
    "mediapipe-hands": Row("MediaPipe Holistic", "hands", "mediapipe"),
    "mediapipe-face": Row("MediaPipe Holistic", "face", "mediapipe"),
    "face-landmarker": Row("MediaPipe Face Landmarker", "face", "face_landmarker.task"),
    "openseeface-0": Row("OpenSeeFace, model 0", "face", "lm_model0_opt.onnx"),
    "openseeface-3": Row("OpenSeeFace, model 3", "face", "lm_model3_opt.onnx"),
    "peppa": Row("Peppa, student", "face", "kps_student.onnx"),
}


def copy_model(file_name: str, source_directory: Path | None, target_directory: Path) -> Path | None:
    """Copy a model file and its shipped description, and return the model's copy. Return None if it is not found."""
    source = next(source_directory.rglob(file_name), None) if source_directory else None
    if source is None:
        return None
    target_directory.mkdir(parents=True, exist_ok=True)
    description = DESCRIPTION_DIRECTORY / source.with_suffix(".yaml").name
    if description.exists():
        shutil.copyfile(description, target_directory / description.name)
    return shutil.copyfile(source, target_directory / file_name)


def read_result(directory: Path) -> AuditResult | None:
    """Return the finished audit in `directory`, or None if there is none."""
    path = directory / JSON_FILE
    return AuditResult.model_validate_json(path.read_bytes()) if path.exists() else None


def run_audit(row: Row, estimator: str, clips: Sequence[str], directory: Path) -> None:
    """Audit `row.part` at the default limits in one process. Store the CPU time, unless the audit is resumed."""
    arguments = ["audit", *clips, "--preset=quick", "--workers=1", f"--estimator={estimator}", f"--out={directory}"]
    if row.is_builtin:  # each model file has only one part
        arguments.append(f"--max-drift={row.part}={get_part_limit(DEFAULT_LIMIT_MM, row.part):g}")
    for file_name in (JSON_FILE, CPU_TIME_FILE):  # of an audit on other clips
        (directory / file_name).unlink(missing_ok=True)
    is_resumed = (directory / JOURNAL_FILE).exists()
    start_times = os.times()
    command = [sys.executable, "-c", "from streamer.cli.main import main; main()", *arguments]
    subprocess.run(command, stdout=sys.stderr, check=False)  # exit status 1 is a failed verdict
    end_times = os.times()
    if (directory / JSON_FILE).exists() and not is_resumed:
        write_text_atomically(directory / CPU_TIME_FILE, json.dumps(sum(end_times[2:4]) - sum(start_times[2:4])))


def format_breaking_psnr(result: AuditResult) -> str:
    """Return the highest PSNR at which a limit was exceeded, or the lowest one tried if none was."""
    if result.breaking_psnr_db is None:
        return f"none down to {min(trial['psnr_db'] for trial in result.trials):g} dB"
    return f"{result.breaking_psnr_db:g} dB"


def format_result(part: Part, directory: Path) -> list[str]:
    """Return the cells from "Clips" on, for the audit in `directory`."""
    result = read_result(directory)
    if result is None:
        return ["0", "not run"]
    case = result.worst_case.get(part)
    if case is None:
        return [str(len(result.clips)), "not measured"]
    failed_checks = [name for name, metric_case in result.worst_case.items() if metric_case.exceeded]
    failed_checks += [] if result.clean_fidelity.passed else ["clean fidelity"]
    time_path = directory / CPU_TIME_FILE
    return [
        str(len(result.clips)),
        format_length(case.value, case.unit),
        "-" if case.floor is None else format_length(case.floor, case.unit),
        f"{case.value / case.floor:.1f}" if case.floor else "-",
        " / ".join("-" if value is None else f"{value:.2%}" for value in (case.relative_value, case.relative_floor)),
        f"`{case.goal}`",
        ", ".join(failed_checks) or ("none" if result.passed else "validity"),
        format_breaking_psnr(result),
        f"{json.loads(time_path.read_text()):.0f} s" if time_path.exists() else "-",
    ]


def format_table(directory: Path) -> str:
    """Return the Markdown table of the audits under `directory`."""
    lines = [list(COLUMNS), ["---"] * len(COLUMNS)]
    lines += [[row.label, row.part, *format_result(row.part, directory / name)] for name, row in ROWS.items()]
    return "\n".join(f"| {' | '.join(cells + ['-'] * (len(COLUMNS) - len(cells)))} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="receives one audit for each row")
    parser.add_argument("--models", type=Path, help="a directory that is searched recursively for the model files")
    for part in PARTS:
        parser.add_argument(f"--{part}", nargs="+", metavar="CLIP", help=f"the clips of the rows for the {part}")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="the rows to audit, in order")
    arguments = parser.parse_args()
    for name in arguments.rows:
        row = ROWS[name]
        clips = getattr(arguments, row.part)
        result = read_result(arguments.directory / name)
        if not clips or (result and {clip.clip for clip in result.clips} == set(clips)):
            continue
        if row.is_builtin:
            run_audit(row, row.estimator, clips, arguments.directory / name)
        elif model_path := copy_model(row.estimator, arguments.models, arguments.directory / "models"):
            run_audit(row, str(model_path), clips, arguments.directory / name)
        else:
            print(f"Skipping {name}: {row.estimator} is not under --models.", file=sys.stderr)
    print(format_table(arguments.directory))


if __name__ == "__main__":
    main()
