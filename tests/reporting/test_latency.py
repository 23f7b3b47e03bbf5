import pytest

from streamer.metrics.frame_record import ADDITIVE_LATENCY_STAGES
from streamer.reporting.latency import format_latency_table
from streamer.reporting.report.page import write_report
from tests.metrics.samples import make_attacked_records, make_record, summarize_records, write_run


def make_timed_record(frame, scale=1.0, **fields):
    stages = {stage: scale * (1 + (frame + index) % 5) for index, stage in enumerate(ADDITIVE_LATENCY_STAGES)}
    total = sum(stages.values())
    latency_ms = stages | {"total": total, "avatar": total - 1, "estimate": 3.0, "model": 2.0, "tracker": 1.0}
    return make_attacked_records(1, 40, start=frame, latency_ms=latency_ms)[0].model_copy(update=fields)


def test_stage_means_add_up_without_warm_up_or_unscored_frames():
    records = [make_timed_record(0, scale=1000, warm_up=True), *map(make_timed_record, range(1, 21))]
    records += [make_record(21, "skipped", latency_ms={"perturb": 900, "relay": 900}), make_record(22, "dropped")]
    summary = summarize_records(records)
    stages = summary.latency.stages
    assert sum(stages[stage].mean for stage in ADDITIVE_LATENCY_STAGES) == pytest.approx(stages["total"].mean)
    assert {statistics.frames for statistics in stages.values()} == {20}
    lines = [" ".join(line.split()) for line in format_latency_table(summary).splitlines()]
    assert "relay 3.0 3.0 5.0 20" in lines
    assert "of which tracker 1.0 1.0 1.0 20" in lines
    assert any(line.startswith("capture to avatar 20.0") for line in lines)
    assert lines[-1] == "Dropped: 1 of 23 frames. Warm-up frames left out: 1."


def test_table_without_scored_frames_reports_the_counts():
    table = format_latency_table(summarize_records([make_record(0, "dropped")]))
    assert "no frame was scored" in table
    assert "Dropped: 1 of 1 frames" in table


def test_report_has_a_deterministic_latency_chart(tmp_path):
    write_run(tmp_path, map(make_timed_record, range(30)))
    first, second = (write_report([tmp_path])[0].read_text(encoding="utf-8") for _ in range(2))
    assert first == second
    chart = first.split("<h3>Latency of each")[1].split("</figure>")[0]
    assert all(text in chart for text in ("<svg", "receiver queue", "capture to avatar", "0.4 s</text>"))
