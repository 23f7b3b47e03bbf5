import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from streamer.evaluation.evaluation import Evaluation
from streamer.evaluation.grid import list_conditions
from streamer.evaluation.options import DEFAULT_SETTINGS, GRID_SETTINGS, parse_evaluation_options
from streamer.evaluation.published import add_published_values, load_published_table
from streamer.evaluation.report.cells import format_estimate, format_label
from streamer.evaluation.report.clip_tables import build_clip_tables
from streamer.evaluation.report.paper_tables import ERROR_HEADERS, build_paper_tables
from streamer.evaluation.report.summary_tables import build_parts_table
from streamer.evaluation.report.table import LATEX_ROWS_PER_PAGE, Table
from streamer.evaluation.result import ConditionResult, Estimate

PAPER = Path(__file__).parents[4] / "shared/reference/paper.txt"


def make_results(estimator="smpler-x-h", dataset="3dpw", **options):
    def make_result(settings):
        values = {name: getattr(settings, name) for name in GRID_SETTINGS}
        metrics = {"mpjpe": Estimate(80, 2, 90, -11.1, 3)}
        return ConditionResult(estimator, "paper", settings.attack, values, settings.access, metrics=metrics)

    results = [
        make_result(settings) for _, settings in list_conditions(parse_evaluation_options(options | {"way": "paper"}))
    ]
    add_published_values(results, dataset, estimator)
    return results


def list_rows(table):
    return table.cells.to_numpy().tolist()


def list_labels_by_table(results):
    return {table.title.split()[0]: [row[1] for row in list_rows(table)] for table in build_paper_tables(results)}


def test_all_tables_have_the_papers_rows_and_the_floor():
    rows = list_labels_by_table(make_results(dataset="demo", table=["all"], diffusion_model="sd"))
    baselines = ["clean", "noise (floor)"]
    diffusion = ["aca, t=10, unbounded", "aca, t=10", "diffattack, t=30, unbounded", "diffattack, t=30"]
    assert rows["Attacks"] == [*baselines, "fgsm", "pgd", *diffusion, "uba"]
    assert sorted(rows["Ablation"]) == [*baselines, "uba", "uba-a", "uba-b", "uba-c"]
    assert rows["Latent"] == baselines + [f"uba, eta={eta}" for eta in (0.05, 0.1, 0.15, 0.2, 0.25)]
    assert rows["Queries"] == baselines + [f"uba, t={t}" for t in (1, 3, 5, 7, 9)]


def test_sweep_omits_duplicate_rows_and_shows_all_others():
    results = make_results(
        dataset="demo", attack=["pgd,uba"], eta=["0.1", "0.2"], queries=["1,2"], access=["white,query"]
    )
    assert [result.attack for result in results] == ["none", "noise"] + ["pgd"] * 4 + ["uba"] * 8
    actual = {tuple(row[1:3]) for table in list(build_paper_tables(results))[:-1] for row in list_rows(table)}
    assert actual == {(format_label(result, ()), result.access) for result in results}


def test_published_values_appear_only_for_the_papers_settings():
    results = make_results(attack=["uba,diffattack"], access=["white,query"], psnr=["47.15,40"], diffusion_model="sd")
    rows = list_rows(next(build_paper_tables(results)))
    assert {row[1]: row[3] for row in rows if "published" in row[1]} == {
        "clean, published": "75.01",
        "uba, published": "103.45 (+37.9%)",
        "diffattack, t=30, unbounded, published": "80.46 (+7.3%)",
        "fgsm, published": "84.40 (+12.5%)",
        "pgd, published": "88.70 (+18.3%)",
        "aca, published": "77.30 (+3.1%)",
        "tba, published": "88.43 (+17.9%)",
    }
    assert sum("published" in row[1] for row in rows) == 7
    assert not any("published" in name for name in list_labels_by_table(make_results("mediapipe"))["Attacks"])


def test_table_3_has_memory_and_table_8_visibility():
    tables = list(build_paper_tables(make_results(dataset="ubody", table=["3,8"])))
    assert next(row for row in list_rows(tables[1]) if row[1] == "uba, published")[-2] == "12.83 GB"
    assert next(row for row in list_rows(tables[2]) if row[1] == "tba, published")[3:7] == [
        "13.83",
        "0.62",
        "0.54",
        "62.04",
    ]


@pytest.mark.skipif(not PAPER.is_file(), reason="needs the paper's text in ../shared/reference")
def test_published_csv_matches_the_papers_error_tables():
    stored_rows = {
        tuple(value for metric in ERROR_HEADERS if (value := metrics.get(metric)))
        for metrics in load_published_table().values()
    }
    lines = (line.split("\t") for line in PAPER.read_text().splitlines())
    rows = [cells[2:10] for cells in lines if len(cells) in (4, 10, 11) and re.match(r"\d", cells[2])]
    assert len(rows) == 199
    assert {tuple(float(cell.partition("(")[0]) for cell in row) for row in rows} == stored_rows - {()}


@pytest.mark.parametrize("name", ["=SUM(A1).onnx", "-net|<b>x</b>*y*.onnx", '@a,"b"\n[c](d)_e_'])
def test_user_supplied_names_are_escaped_in_every_format(tmp_path, name):
    escaped_name = name.replace("\n", "\\n")
    evaluation = Evaluation("demo", [name], make_results(name), ["estimator"], {})
    evaluation.save(tmp_path)
    assert "<b>x" not in evaluation._repr_html_() + evaluation.html()
    assert not re.search(r"(?<![\\{])[_\[<|]", evaluation.latex())
    for file in ("costs.csv", "results.csv"):
        row = next(csv.DictReader((tmp_path / file).open(newline="")))
        assert row["estimator"] == "'" + escaped_name
    assert row["growth_pct"] == "-11.1"
    assert json.loads((tmp_path / "results.json").read_text())["results"][0]["estimator"] == name
    inline = (
        token for token in MarkdownIt().enable("table").parse((tmp_path / "tables.md").read_text()) if token.children
    )
    assert [escaped_name] in [[child.content for child in token.children] for token in inline]


@given(
    st.sampled_from(["drift_mm", "face_floor_px", "mpjpe", "judge_drift_mm", "alarm_share"]),
    st.floats(0, 1),
    st.floats(0, 9),
)
def test_intervals_of_distances_and_fractions_are_clipped_to_their_range(metric, value, margin):
    estimate = Estimate.from_margin(metric, value, margin)
    assert 0 <= estimate.low <= value <= estimate.high <= (1 if "share" in metric else 10)
    assert estimate.margin is None or value - estimate.margin >= 0
    assert "-" not in format_estimate(estimate, ".2f")


def test_a_change_keeps_its_sign():
    assert format_estimate(Estimate.from_margin("eyes_change_mm", -4, 5), "+z.1f") == "-4.0 ± 5.0"


def test_drift_of_an_untargeted_part_is_shown_as_not_tested():
    metrics = {name: Estimate(value) for name, value in {"drift_px": 1, "face_drift_px": 9, "face_floor_px": 2}.items()}
    result = ConditionResult("model", "received", "stream", DEFAULT_SETTINGS, "white", "px", ("face",), metrics=metrics)
    assert list_rows(build_parts_table([result], ()))[0][3:5] == ["not tested", "9.00 / 2.00 px"]
    assert list_rows(next(build_paper_tables([result])))[0][3] == "not tested"


def test_clip_tables_use_arithmetic_means_over_seeds_and_geometric_means_over_clips():
    def make_result(attack, seed, *drifts):
        clips = {
            name: {"drift_mm": drift, "floor_mm": 1, "judge_drift_mm": 2 * drift}
            for name, drift in zip("ab", drifts, strict=True)
        }
        settings = DEFAULT_SETTINGS | {"attack": attack, "seed": seed}
        return ConditionResult("model", "received", attack, settings, targeted_parts=("body",), clip_means=clips)

    results = [
        make_result("noise", 0, 1, 4),
        make_result("noise", 1, 1, 4),
        make_result("stream", 0, 5, 300),
        make_result("stream", 1, 3, 500),
    ]
    actual = {table.title: [row[3:] for row in list_rows(table)] for table in build_clip_tables(results, ["seed"])}
    assert actual["Body drift by clip (mm)"] == [["2", "4.0", "400.0", "40.0", "1.0", "40.0"]]
    assert actual["Body drift by clip (mm, by the judge)"] == [["2", "8.0", "800.0", "80.0", "4.0", "20.0"]]


def test_long_latex_table_is_split_into_pages_and_may_repeat_a_header():
    rows = [["model", f"row-{index}", "white", "1", "2"] for index in range(LATEX_ROWS_PER_PAGE + 1)]
    first, second = Table.from_rows("Drift", ["Floor", "Floor"], rows).to_latex("Drift.").split("\n\n")
    assert (first.count("row-"), second.count("row-")) == (LATEX_ROWS_PER_PAGE, 1)
    assert "Drift. Continued." in second
    assert r"Access & Floor & Floor \\" in second


def test_importing_the_cli_and_the_evaluation_loads_neither_pandas_nor_matplotlib():
    script = "import sys, streamer.cli.main, streamer.evaluation.api; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "matplotlib"} & set(modules)
