"""Rewrites constraints.txt with the newest release of every package, for all platforms and extras."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADER = "# Every package that posedrift installs, as tested. scripts/update_constraints.py writes this file.\n"
HELD_BACK = {
    "backports-strenum==1.2.8": "1.3 requires a Python before 3.11",
    "httpx2==2.18.5": "2.19 overflows on a very large HF_HUB_ETAG_TIMEOUT",
    "opencv-python-headless==5.0.0.93 ; sys_platform == 'darwin'": "the last with a wheel for macOS 14",
}
# Without a different requirement elsewhere, uv would apply a pin for one platform to all.
OTHER_PLATFORMS = ["opencv-python-headless>=5.1 ; sys_platform != 'darwin'"]


def run_uv(*arguments: str, stdin: str = "") -> str:
    """Return the output of a `uv pip` command."""
    command = [sys.executable, "-m", "uv", "pip", *arguments]
    return subprocess.run(command, input=stdin, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    python_version = (ROOT / ".python-version").read_text().strip()
    options = ["--universal", "--all-extras", "--no-header", "--annotation-style=line", "--constraint=-", "--quiet"]
    resolved = run_uv(
        "compile",
        "pyproject.toml",
        f"--python-version={python_version}",
        *options,
        stdin="\n".join([*HELD_BACK, *OTHER_PLATFORMS]),
    )
    # The latest releases are known only for the packages that are installed here.
    latest = {
        each["name"]: each["latest_version"] for each in json.loads(run_uv("list", "--outdated", "--format=json"))
    }
    lines = []
    for line in resolved.splitlines():
        pin, _, dependents = (text.strip() for text in line.partition("# via"))
        name, version = pin.split()[0].split("==")
        reason = HELD_BACK.get(pin)
        if reason is None and latest.get(name, version) != version:
            reason = f"{latest[name]} is excluded by {dependents}"
        lines.append(f"{pin}  # {reason}\n" if reason else f"{pin}\n")
    (ROOT / "constraints.txt").write_text(HEADER + "".join(lines))


if __name__ == "__main__":
    main()
