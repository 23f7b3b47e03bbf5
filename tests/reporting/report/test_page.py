import base64
import re
from html import unescape
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from streamer.cli.report import report
from streamer.errors import UserError
from streamer.metrics.frame_record import Readings, StreamPoses
from streamer.pose import PARTS
from streamer.reporting.report.charts import build_pose_charts
from streamer.reporting.report.page import render_notebook_html, write_report
from streamer.reporting.report.run_data import load_run_data
from streamer.reporting.report.timeline import Timeline
from streamer.reporting.report.worst_frames import load_worst_frames
from streamer.storage.recording import VideoRecorder
from tests.browser import launch_chromium, open_page
from tests.metrics.samples import (
    make_attacked_records,
    make_lost_records,
    make_pose,
    make_record,
    make_score,
    make_stretch,
    make_whole_body_pose,
    write_run,
)

MARKUP = '<img src=x onerror="throw 1"><script>throw 2<'
# Lists text that overflows its panel, overlaps other text or is too small to read.
LAYOUT_FAULTS_SCRIPT = """() => {
    const faults = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
    for (const panel of document.querySelectorAll(".panel:not(.scrollable)"))
        if (panel.scrollWidth > panel.clientWidth) faults.push(`overflows: ${panel.innerText.slice(0, 40)}`);
    for (const figure of document.querySelectorAll("figure")) {
        const labels = [...figure.querySelectorAll(".chart text, .changes span, .key")];
        labels.forEach((label, index) => {
            const a = label.getBoundingClientRect();
            if (a.height < 12) faults.push(`too small: ${label.textContent}`);
            for (const other of labels.slice(index + 1)) {
                const b = other.getBoundingClientRect();
                const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
                if (across > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4)
                    faults.push(`${label.textContent} overlaps ${other.textContent}`);
            }
        });
    }
    return faults;
}"""
LUMA_SCRIPT = """elements => elements.map(element => {
    const color = getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"];
    const [red, green, blue] = color.match(/\\d+/g);
    return 0.299 * red + 0.587 * green + 0.114 * blue;
})"""
STROKE_COLORS_SCRIPT = "paths => paths.map(path => getComputedStyle(path).stroke)"


def render_page(*paths):
    return write_report(list(paths), paths[0].parent / "page.html")[0].read_text(encoding="utf-8")


def build_charts(path, records):
    run = load_run_data(write_run(path, records).path)
    return build_pose_charts(run, Timeline(run))


def test_command_prints_the_verdict_and_the_path(tmp_path):
    write_run(tmp_path, make_attacked_records(30, 40), max_drift=30)
    app = typer.Typer()
    app.command()(report)
    output = CliRunner().invoke(app, [str(tmp_path / "summary.json")]).output
    assert str(tmp_path / "report.html") in output
    for text in (output, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "5.0 times the 8.0 mm" in text and "Failed --max-drift" in text


def test_killed_run_reports_its_complete_lines(tmp_path):
    writer = write_run(tmp_path / "run", make_attacked_records(30, 40), complete=False)
    (writer.path / "summary.json").unlink()
    for name in ("frames.jsonl", "poses.jsonl"):
        with (writer.path / name).open("a") as lines:
            lines.write('{"frame": 30, "ti')
    (writer.path / "control.mkv").write_bytes(b"PK\3\4")
    assert load_run_data(writer.path).summary.to_dict() == writer.compute_summary().to_dict()
    page = render_page(writer.path)
    assert "was killed" in page and "left out: 1." in page


@pytest.mark.parametrize(
    "records",
    [[make_record(0, "dropped")], [make_record(0, "nobody")], make_attacked_records(1, 0), make_lost_records(1)],
)
def test_run_with_too_few_frames_has_no_verdict(tmp_path, records):
    path = write_run(tmp_path / "run", records).path
    assert "No verdict" in render_page(path) and "No verdict" in render_page(path, path)


def test_browser_run_without_frames_suggests_checking_the_camera(tmp_path):
    path = write_run(tmp_path / "run", [], source="browser").path
    for page in (render_page(path), render_page(path, path)):
        assert "camera is connected and allowed" in page and "for longer" not in page


def test_comparison_reports_the_defense_effect_and_flags_irregular_runs(tmp_path):
    defended = write_run(
        tmp_path / "defended", make_attacked_records(30, 16, stretch=make_stretch(defense="best")), defense="best"
    ).path
    plain = write_run(tmp_path / "plain", make_attacked_records(30, 40), port=1234).path
    changed = make_attacked_records(30, 90, stretch=make_stretch(psnr=40)) + make_attacked_records(
        30, 9, start=30, stretch=make_stretch(1)
    )
    others = [
        write_run(tmp_path / "changed", changed).path,
        write_run(tmp_path / "killed", make_attacked_records(3, 40)).path,
    ]
    (tmp_path / "killed/summary.json").unlink()
    page, lines = write_report([defended, *others, plain], tmp_path / "page.html")
    assert lines[-1].startswith("defended against plain: The defence best helped") and "removed 75%" in lines[-1]
    html = page.read_text(encoding="utf-8")
    comparison = unescape(re.sub("<.*?>", "", html.split('id="comparison"')[1].split("</section>")[0]))
    assert lines[-1] in comparison and "90.0 mm" in comparison and "49.5 mm" not in comparison
    assert "changed settings changed: 2 stretches" in comparison and "killed killed, or still going" in comparison
    assert not re.search(r"\b(null|None|port|1234)\b", html)


def test_frames_without_a_person_interrupt_the_curve(tmp_path):
    records = [
        *make_attacked_records(10, 40),
        *(make_record(10 + i, "nobody") for i in range(10)),
        *make_attacked_records(10, 40, start=20),
    ]
    (chart,) = build_charts(tmp_path, records)
    (path,) = re.findall(r'<path d="([^"]*)"[^>]*stroke: #ff8a5c', chart.render_svg())
    assert path.count("M") == 2 and len(set(re.findall(r"[ML] \S+ (\S+)", path))) == 1
    assert {value for segment in chart.curves[-1].segments for value in segment[:, 1]} == {40}
    assert chart.highlights[0].spans == [pytest.approx([chart.timeline.get_bin(10 / 30)] * 2, abs=2)]


def test_outage_is_not_drawn_as_drift(tmp_path):
    (chart,) = build_charts(
        tmp_path, [*make_attacked_records(29, 40), *make_lost_records(1, 29), *make_attacked_records(30, 90, start=270)]
    )
    assert [len(curve.segments) for curve in chart.curves] == [2, 2]
    assert {highlight.label: highlight.spans for highlight in chart.highlights} == {
        "lost": [(48, 1)],
        "no frames": [(49, 402)],
    }


def test_subsampled_floor_is_one_segment_per_stretch(tmp_path):
    records = [
        make_attacked_records(1, 40, None if i % 3 else 8, i, stretch=make_stretch(i // 30))[0] for i in range(60)
    ]
    assert [len(curve.segments) for curve in build_charts(tmp_path, records)[0].curves] == [2, 2]


def test_stream_has_one_color_in_every_chart(tmp_path):
    fields = {"measure": Readings(-30, -28, 50), "error_control_mm": 5, "error_perturbed_mm": 9}
    targeted_stretch = make_stretch(parts=PARTS, measure="left_wrist")
    charts = build_charts(
        tmp_path,
        make_attacked_records(30, 40, hands=make_score(9), face=make_score(2), stretch=targeted_stretch, **fields),
    )
    assert len(charts) == 5 and min(map(float, re.findall(r">(-?\d+)</text>", charts[3].render_svg()))) <= -30
    assert {(curve.label, curve.color) for chart in charts for curve in chart.curves} == {
        (stream, stream) for stream in Readings._fields
    }


def test_2d_run_is_never_shown_in_millimeters(tmp_path):
    poses_by_frame = {0: StreamPoses((480, 640), make_pose(), make_pose(0.2))}
    page = render_page(
        write_run(
            tmp_path / "run",
            make_attacked_records(30, 12, person_px=400, stretch=make_stretch(unit="px")),
            poses_by_frame,
        ).path
    )
    assert "Body drift, px" in page and "3.00%" in page and not re.search(r"\bmm\b", page)


@pytest.mark.parametrize("realtime", [False, True])
def test_worst_frames_show_their_own_images(tmp_path, realtime):
    records = make_attacked_records(150, 10)
    records[70:72] = make_attacked_records(1, 90, start=70) + make_attacked_records(1, 80, start=71)
    records[5] = make_record(5, "dropped")
    records[6] = make_record(6, "skipped")
    (records[130],) = make_lost_records(1, 130)
    (records[0],) = make_attacked_records(1, 10, hands=make_score(30), stretch=make_stretch(parts=PARTS))
    write_run(
        tmp_path,
        records,
        {
            i: StreamPoses((48, 64), make_whole_body_pose(), None if i == 130 else make_whole_body_pose(0.3))
            for i in (0, 70, 130)
        },
    )
    video = VideoRecorder(tmp_path / "perturbed.mkv", 29.97, realtime=realtime)
    for record in records[:5] + records[6:]:
        video.add(np.full((48, 64, 3), record.frame, np.uint8))
    video.close()
    worst_frames = load_worst_frames(load_run_data(tmp_path))
    assert [worst.frame for worst in worst_frames[:4]] == [70, 0, 130, 25]
    for worst in worst_frames:
        jpeg = np.frombuffer(base64.b64decode(worst.images["perturbed"]), np.uint8)
        assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).mean() == worst.frame
    assert [list(worst.projections["front"]) for worst in worst_frames[:3:2]] == [["control", "perturbed"], ["control"]]
    assert list(worst_frames[1].projections) == ["left hand", "right hand"]


def test_long_run_gives_a_small_page(tmp_path):
    stretches = [make_stretch(i, psnr=40 + i % 2) for i in range(100)]
    records = [
        make_attacked_records(1, i % 50, start=i, time_s=3 * i, alarm=i % 2, stretch=stretches[i // 50])[0]
        for i in range(5000)
    ]
    (records[2001],) = make_lost_records(1, 2001, time_s=6003, stretch=stretches[40])
    page = render_page(write_run(tmp_path / "run", records).path)
    assert len(page) < 80_000 and "4:00:00" in page and "frame 2001" in page


def test_failed_write_keeps_the_previous_page(tmp_path, monkeypatch):
    page, _ = write_report([write_run(tmp_path, make_attacked_records(30, 40)).path])
    before = page.read_bytes()

    def write_partially(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", write_partially)
    with pytest.raises(UserError, match="No space left"):
        write_report([tmp_path])
    assert page.read_bytes() == before


def test_invalid_arguments_name_the_cause(tmp_path):
    with pytest.raises(UserError, match=r"frames\.jsonl: No such file"):
        write_report([tmp_path])
    (tmp_path / "frames.jsonl").write_text("a\n[1]\n")
    with pytest.raises(UserError, match="holds no rows"):
        write_report([tmp_path])
    (tmp_path / "runs/first").mkdir(parents=True)
    (tmp_path / "runs/first/frames.jsonl").touch()
    with pytest.raises(UserError, match="one of the runs in that directory"):
        write_report([tmp_path / "runs"])
    with pytest.raises(UserError, match=r"ends in \.html"):
        write_report([tmp_path], tmp_path / "frames.jsonl")
    for invalid_config in ("max_drift: lots", "provenance: 3", "provenance: {surrogates: 3}"):
        (tmp_path / "runs/first/config.yaml").write_text(invalid_config)
        with pytest.raises(UserError, match="not as posedrift wrote it"):
            write_report([tmp_path / "runs/first"])


def test_page_fits_four_widths_escapes_markup_and_makes_no_requests(tmp_path):
    starts = [0, 3000, 3010, 3025, 4000, 9000]
    records = [
        record
        for index, (start, end) in enumerate(pairwise(starts))
        for record in make_attacked_records(
            (end - start) // 10,
            1400 - 300 * index,
            hands=make_score(9, found=2, lost=1),
            alarm=True,
            flipped=True,
            unflipped_drift=40,
            stretch=make_stretch(index, parts=PARTS, defense=f"{MARKUP}{index}"),
        )
    ]
    records = [record.model_copy(update={"frame": i, "time_s": 13.0 * i}) for i, record in enumerate(records)]
    poses_by_frame = {0: StreamPoses((480, 640), make_whole_body_pose(), make_whole_body_pose(0.2))}
    path = write_run(tmp_path / MARKUP, records, poses_by_frame, source=MARKUP * 3, attack=MARKUP, max_drift=40).path
    page_path, _ = write_report(
        [path, Path(__file__).parents[2] / "storage/stored/format-1-recorded"], tmp_path / "page.html"
    )
    with launch_chromium() as browser, open_page(browser, page_path.as_uri()) as page:
        assert page.locator("#run-1 h2").inner_text().startswith(MARKUP)
        assert not page.locator("#run-1 img, #comparison img, script").count()
        assert page.locator(".stretch").count() == 5
        for width in (340, 479, 901, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(LAYOUT_FAULTS_SCRIPT) == [], width
            assert page.locator("#comparison .scrollable").evaluate("table => table.scrollWidth <= table.clientWidth")
        page.emulate_media(media="print")
        for selector in (".verdict b", ".outcome", ".badge", ".key", ".chart text"):
            assert max(page.locator(selector).evaluate_all(LUMA_SCRIPT)) < 110, selector  # on white paper
        assert (
            page.locator(".key").first.evaluate("key => getComputedStyle(key, ':before').printColorAdjust") == "exact"
        )
        page.emulate_media(media="screen")
        page.set_content(f'<p class="panel muted" id="outside">cell</p>{render_notebook_html(path)}')
        assert page.locator(".posedrift .chart").count() == 2 and page.locator(".posedrift tr").count() == 4
        assert "rgb(255, 138, 92)" in page.locator(".chart path").evaluate_all(STROKE_COLORS_SCRIPT)
        radii = page.locator(".panel").evaluate_all("all => all.map(each => getComputedStyle(each).borderRadius)")
        assert radii[:2] == ["0px", "10px"] and page.evaluate(LAYOUT_FAULTS_SCRIPT) == []
