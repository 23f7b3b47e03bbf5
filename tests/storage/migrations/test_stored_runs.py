"""Run directories that releases wrote, unchanged except that the source videos are removed."""

import json
import shutil
from pathlib import Path

import pytest

from streamer.config.loading import load_settings
from streamer.errors import UserError
from streamer.reporting.report.page import write_report
from streamer.reporting.report.run_data import load_run_data
from streamer.storage.run_reader import StoredRun

STORED_RUNS = Path(__file__).parents[1] / "stored"


def list_leaves(tree, path=()):
    """Yield the key path and value of each leaf, except the verdicts' text."""
    if not isinstance(tree, dict | list):
        yield path, tree
        return
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if "verdict" not in path or key not in ("headline", "detail", "notes", "reason", "defense"):
            yield from list_leaves(branch, (*path, key))


@pytest.mark.parametrize("directory", sorted(STORED_RUNS.iterdir()), ids=lambda path: path.name)
def test_stored_run_opens_with_unchanged_metrics_and_replays(directory, tmp_path):
    run = load_run_data(directory)
    stored = json.loads((directory / "summary.json").read_text())
    assert not (run.stored.corrupt_line_count or "killed" in str(run.badges))
    assert not dict(list_leaves(stored)).items() - dict(list_leaves(run.summary.to_dict())).items()
    write_report([directory], tmp_path / "report.html")
    assert f"{stored['drift_mm']['mean']:.1f} mm" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert load_settings(directory / "config.yaml", {"record": False}).frames == stored["frames"]["read"]


def test_live_format_1_run_is_split_at_its_change_and_has_only_an_initial_floor():
    first, second = load_run_data(STORED_RUNS / "format-1-live").summary.to_dict()["stretches"]
    assert (first["verdict"]["level"], second["verdict"]["level"]) == ("moved", "unclear")
    assert (second["change"], second["floor_mm"]) == ("defense: jpeg", None)


def test_floor_is_borrowed_only_from_a_matching_noise_run(tmp_path):
    def get_verdict_text(*names):
        return write_report([STORED_RUNS / name for name in names], tmp_path / "page.html")[1][0]

    assert "379.8 mm, 68.4 times the 5.6 mm" in get_verdict_text("format-1-recorded", "format-1-noise")
    assert "no floor to compare" in get_verdict_text("format-1", "format-1-noise")  # its max_side differs


def test_format_1_has_poses_only_if_recorded(tmp_path):
    frames = list(StoredRun(STORED_RUNS / "format-1-recorded").read_poses())
    assert [frame.frame for frame in frames] == [*range(12)] and frames[0].poses["perturbed"].joints.shape == (33, 3)
    page = write_report([STORED_RUNS / "format-1-recorded"], tmp_path / "page.html")[0].read_text(encoding="utf-8")
    assert page.count("<img") == page.count('class="stick-figure"') == 2 * page.count('class="panel worst-frame"') > 0
    with pytest.raises(UserError, match="only with --record"):
        next(StoredRun(STORED_RUNS / "format-1").read_poses())
    corrupt = shutil.copytree(STORED_RUNS / "format-1-recorded", tmp_path / "damaged")
    (corrupt / "poses.npz").write_bytes(b"PK\3\4")
    assert "379.8 mm" in write_report([corrupt])[1][0]
