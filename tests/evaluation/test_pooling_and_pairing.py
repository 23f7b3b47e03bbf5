import pytest
from scipy.stats import ttest_rel

from streamer.errors import UserError
from streamer.evaluation.evaluation import Evaluation
from tests.evaluation.synthetic_results import get_table_rows, make_evaluation, make_result

PGD_DRIFTS = [20, 80, 150, 300, 45]
UBA_DRIFTS = [25, 84, 156, 305, 49]


def test_seeds_are_pooled_with_the_worst_beside_the_mean_and_add_no_degrees_of_freedom(tmp_path):
    seeds = [make_result([drift + offset for drift in (40, 44, 46, 50)], seed=offset) for offset in (0, 3, 15)]
    evaluation = make_evaluation(seeds)
    margin = seeds[0].metrics["drift_mm"].margin
    (row,) = get_table_rows(evaluation, "Parts")
    assert row == ["stream", f"51.0 ± {margin:.1f} (worst 60.0) / 2.0", "not tested", "120 of 120, 3 seeds"]
    assert {record["seed"] for record in evaluation.records} == {0, 3, 15}
    evaluation.save(tmp_path)
    assert Evaluation.open(tmp_path).markdown() == evaluation.markdown()


@pytest.mark.parametrize(
    ("drifts", "expected"),
    [
        ([61.5, 278.1], "169.8 (clips 61.5, 278.1)"),
        ([10, 20, 90], "40.0 (clips 10.0, 20.0, 90.0)"),
        ([100, 101], "100.5 ± 6.4"),
        ([10, 20, 30, 180], "60.0 (0.0 to 188.0)"),
    ],
)
def test_too_few_clips_for_a_useful_interval_show_their_values(drifts, expected):
    assert get_table_rows(make_evaluation([make_result(drifts)]), "Parts")[0][1] == f"{expected} / 2.0"


@pytest.mark.parametrize("has_group_means", [True, False])
def test_paired_interval_matches_a_paired_t_test(has_group_means):
    results = [make_result(PGD_DRIFTS, attack="pgd"), make_result(UBA_DRIFTS, attack="uba")]
    for result in results if not has_group_means else ():
        result.group_means = {}
    evaluation = make_evaluation(results)
    difference = evaluation.compare("uba", {"attack": "pgd"})
    assert (difference.low, difference.high) == pytest.approx(ttest_rel(UBA_DRIFTS, PGD_DRIFTS).confidence_interval())
    assert get_table_rows(evaluation, "Paired") == [["uba", "pgd", "+4.8 ± 1.0", "not tested"]]


def test_each_row_is_paired_with_the_baseline_row_that_has_its_other_settings():
    evaluation = make_evaluation(
        [
            make_result([drift - psnr * factor for drift in (200, 300)], defense=defense, psnr=psnr)
            for defense, factor in (("none", 1), ("jpeg", 2))
            for psnr in (44, 50)
        ]
    )
    evaluation.baseline = {"defense": "jpeg"}
    assert [row[:3] for row in get_table_rows(evaluation, "Paired")] == [
        ["stream, 44 dB", "stream, 44 dB, defense jpeg", "+44.0 ± 0.0"],
        ["stream, 50 dB", "stream, 50 dB, defense jpeg", "+50.0 ± 0.0"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("uba", "pgd"), "2 rows .* Add way"),
        (("fgsm", "pgd"), "No row"),
        (("uba,way=paper", "pgd", "mpjpe"), "no paired values of 'mpjpe'"),
        (("atack=uba", "pgd"), "Did you mean 'attack'"),
    ],
)
def test_compare_names_an_invalid_selection(arguments, message):
    results = [make_result(UBA_DRIFTS, way, attack="uba") for way in ("paper", "received")]
    with pytest.raises(UserError, match=message):
        make_evaluation([*results, make_result(PGD_DRIFTS, attack="pgd")]).compare(*arguments)


def test_latex_gives_one_table_with_a_label():
    evaluation = make_evaluation([make_result(PGD_DRIFTS, way) for way in ("paper", "received")])
    text = evaluation.latex("parts", label="tab:my_parts", way="paper")
    assert text.count(r"\begin{table}") == 1
    assert "no codec).}\n\\label{tab:my_parts}\n" in text
    assert r"\label{tab:received-attacks}" in evaluation.latex(2)
    labels = [line for line in evaluation.latex().splitlines() if line.startswith(r"\label")]
    assert len(set(labels)) == evaluation.latex().count(r"\begin{table}")
    for table, label, message in (("parts", "x", "name 2 tables"), ("Prats", None, "Parts"), (2, "a}b", "LaTeX label")):
        with pytest.raises(UserError, match=message):
            evaluation.latex(table, label=label)
