"""The avatars in Chromium, with software WebGL."""

from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest

from streamer.body.avatar import DEFAULT_AVATAR_PATH, load_avatar
from streamer.body.skeleton import CAMERA_TO_BODY_SIGNS, INDEX
from streamer.config.settings import Settings
from streamer.monitor.avatars import AvatarRetargeter
from tests.body.poses import make_pose, make_standing_joints
from tests.body.synthetic import write_smplx
from tests.body.vrms import require_real_vrm, write_vrm
from tests.browser import open_page
from tests.monitor.harness import create_stream_poses, start_monitor

BACKGROUND = (0x0F, 0x14, 0x1B)
ALL_PARTS = ("body", "hands", "face")
FINGERS = ("thumb", "index", "middle", "ring", "pinky")
HIDE_CAPTIONS_CSS = ".avatars :is(figcaption, span, p) { visibility: hidden }"
COUNT_RENDERS_SCRIPT = """
    window.renderCount = 0;  // each render starts by clearing the whole canvas
    const { disable } = WebGL2RenderingContext.prototype;
    WebGL2RenderingContext.prototype.disable = function (capability) {
        window.renderCount += capability === this.SCISSOR_TEST;
        disable.call(this, capability);
    };"""
WAIT_FOR_FRAMES_SCRIPT = "async (count) => { while (count--) await new Promise(requestAnimationFrame); }"
FAKE_GPU_SCRIPT = """
    const { getContext } = HTMLCanvasElement.prototype;
    HTMLCanvasElement.prototype.getContext = function (kind, options) {
        return getContext.call(this, kind, { ...options, failIfMajorPerformanceCaveat: false, antialias: false });
    };
    const { getParameter } = WebGL2RenderingContext.prototype;
    WebGL2RenderingContext.prototype.getParameter = function (name) {
        return name === 0x9246 ? "a GPU" : getParameter.call(this, name);
    };
    WebGL2RenderingContext.prototype.drawElements = () => {};  // only the render count is checked, not the pixels
    let clock = 0;  // 10 ms per call, so that the render count is independent of the machine's speed
    performance.now = () => (clock += 10);"""
MEASURE_PROGRESS_SCRIPT = """async (intervalMs) => {
    const timer = new (await import("interpolation")).InterpolationTimer();
    const progress = [];
    let timeMs = 0;
    for (let index = 0; index < 40; index++) {
        timer.start(timeMs);
        timeMs += intervalMs * (index % 2 ? 1.3 : 0.7);
        progress.push(timer.getProgress(timeMs));
    }
    return [progress.slice(10), timer.getProgress(timeMs + intervalMs)];
}"""


def create_hands(curl):
    """Return the default body's T-pose hands as (2, 21, 3) metres, with each finger joint flexed by `curl` radians."""
    rest = load_avatar(None).solver.rig.joints
    hands = []
    for side in ("left", "right"):
        points = [rest[INDEX[f"{side}_wrist"]]]
        for finger in FINGERS:
            knuckle, second = (rest[INDEX[f"{side}_{finger}{number}"]] for number in (1, 2))
            angles = curl * np.arange(1, 4)[:, None] * (finger != "thumb")
            bones = (second - knuckle) * np.cos(angles) + np.array([0, -0.035, 0]) * np.sin(angles)
            points += [knuckle, *(knuckle + bones.cumsum(0))]
        hands.append(points)
    return np.array(hands) * CAMERA_TO_BODY_SIGNS


STANDING = make_pose(make_standing_joints())
WAVING = make_pose(make_standing_joints(left_elbow=(0.4, -0.6, 0), left_wrist=(0.42, -0.85, 0)))
EXTENDED_ARMS = {"left_elbow": (0.45, -0.5, 0), "left_wrist": (0.7, -0.5, 0)}
EXTENDED_ARMS |= {"right_elbow": (-0.2, -0.75, 0), "right_wrist": (-0.2, -1, 0)}
NEUTRAL = make_pose(make_standing_joints(**EXTENDED_ARMS), hands=create_hands(0), blendshapes={"jawOpen": 0})
YAWN_AND_FISTS = replace(NEUTRAL, hands=create_hands(1.3), blendshapes={"jawOpen": 1, "eyeBlinkLeft": 1})


class Tab:
    def __init__(self, server, page):
        self.server = server
        self.page = page

    def capture_after(self, action):
        """Run `action`, wait for a render, and return the RGB image of each (region, stream) without captions."""
        previous_count = self.render_count
        action()
        self.page.wait_for_function(f"renderCount > {previous_count}")
        panel = self.page.locator(".avatars")
        screenshot = cv2.imdecode(
            np.frombuffer(panel.screenshot(style=HIDE_CAPTIONS_CSS), np.uint8), cv2.IMREAD_COLOR_RGB
        ).astype(int)
        figures = panel.evaluate("""(panel) => [...panel.querySelectorAll("figure")].map((figure) => {
            const area = figure.querySelector(".viewport") ?? figure;
            const [{ left, top, width, height }, origin] = [area, panel].map((node) => node.getBoundingClientRect());
            return [figure.dataset, [left - origin.left, top - origin.top, width, height].map(Math.round)];
        })""")
        return {
            (dataset["region"], int(dataset.get("stream", 0))): screenshot[
                y + 3 : y + height - 3, x + 3 : x + width - 3
            ]
            for dataset, (x, y, width, height) in figures
        }

    def capture_poses(self, control, perturbed, frame_count=1):
        def add_frames():
            self.server.add_frames(frame_count, create_stream_poses(control=control, perturbed=perturbed, floor=None))

        return self.capture_after(add_frames)

    @property
    def render_count(self):
        return self.page.evaluate("renderCount")


@pytest.fixture
def open_tab(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.runtime.weights.list_model_directories", lambda: [tmp_path])

    @contextmanager
    def open_monitor_tab(parts=ALL_PARTS, script="", avatar=None):
        with start_monitor(Settings(avatar=avatar)) as server:
            server.update_stretch(parts=parts)
            server.add_frames(1, None)
            with open_page(browser, server.url, (1200, 600), COUNT_RENDERS_SCRIPT + script) as page:
                page.add_style_tag(content=".monitor main { height: 0; overflow: hidden } .statistics { height: 4em }")
                page.get_by_text("Waiting for a pose").wait_for()
                page.locator(".statistics dd").first.wait_for()
                page.wait_for_function("renderCount > 0")
                page.evaluate(WAIT_FOR_FRAMES_SCRIPT, 5)
                yield Tab(server, page)

    return open_monitor_tab


def compute_shirt_mask(image):
    return (image[..., 1] > 90) & (image[..., 0] < 40)


def compute_heat_mask(image):
    return (image[..., 0] > 150) & (image[..., 1] < image[..., 0] / 3)


def compute_foreground_mask(image):
    return (image != BACKGROUND).any(-1)


def compute_changed_fraction(a, b):
    """Return the fraction of pixels that differ by more than 30 levels in any channel."""
    return (np.abs(a - b).max(-1) > 30).mean()


def get_column_indices(mask):
    return np.nonzero(mask)[1]


def test_avatars_display_pose_drift_overlay_and_lost_person(open_tab):
    with open_tab(parts=("body",)) as tab:
        control, perturbed = tab.capture_poses(STANDING, STANDING).values()
        shirt_area = compute_shirt_mask(control).sum()
        assert shirt_area > 1500 and not compute_heat_mask(perturbed).any()
        assert compute_shirt_mask(perturbed).sum() == pytest.approx(shirt_area, rel=0.05)

        control, perturbed = tab.capture_poses(STANDING, WAVING).values()
        assert compute_heat_mask(perturbed).sum() > 150 and not compute_heat_mask(control).any()
        assert (
            get_column_indices(compute_heat_mask(perturbed)).min()
            > get_column_indices(compute_shirt_mask(perturbed)).mean()
        )  # only the left arm

        (overlaid,) = tab.capture_after(tab.page.get_by_label("Overlay").check).values()
        assert (
            get_column_indices(compute_shirt_mask(overlaid)).mean() == pytest.approx(overlaid.shape[1] / 2, abs=10)
            and compute_heat_mask(overlaid).any()
        )
        tab.capture_after(tab.page.get_by_label("Overlay").uncheck)

        control, perturbed = tab.capture_poses(STANDING, None).values()
        assert (
            compute_shirt_mask(control).any()
            and compute_foreground_mask(perturbed).any()
            and not compute_shirt_mask(perturbed).any()
        )
        assert tab.page.locator(".bodies figcaption").all_inner_texts() == ["Control", "Perturbed: person lost"]

        tab.server.frame_index += 60
        unsure_pose = replace(WAVING, sure=False)
        assert not any(
            compute_foreground_mask(image).any()
            for image in tab.capture_poses(unsure_pose, replace(STANDING, sure=False)).values()
        )
        assert tab.page.locator(".avatars").get_by_text("Nobody in view").is_visible()

        tab.server.frame_index += 60
        upper_body_pose = make_pose(make_standing_joints(), hidden=("left_knee", "right_knee"))
        assert compute_foreground_mask(tab.capture_poses(upper_body_pose, upper_body_pose)["body", 0])[
            -1
        ].any()  # the legs extend below the view


def test_close_ups_display_an_open_mouth_and_a_fist_and_a_vrm_matches_the_default_body(open_tab, tmp_path):
    with open_tab() as tab:
        default_images = tab.capture_poses(NEUTRAL, YAWN_AND_FISTS)
        assert "reach" in tab.page.locator("[data-region=left]").first.inner_text()
        one_handed = tab.capture_poses(
            NEUTRAL, replace(YAWN_AND_FISTS, hands=YAWN_AND_FISTS.hands * np.array([np.nan, 1])[:, None, None])
        )
        assert tab.page.locator("[data-region=left]").last.inner_text().endswith("lost")
        assert (
            not compute_foreground_mask(one_handed["left", 1]).any()
            and compute_foreground_mask(one_handed["right", 1]).any()
        )

    body = compute_foreground_mask(default_images["body", 0])
    assert not (body[0].any() or body[:, 0].any() or body[:, -1].any())  # neither stretched arm leaves the view
    assert get_column_indices(body).max() > 0.9 * body.shape[1]
    mouths = [face[len(face) // 2 :] for face in (default_images["face", 0], default_images["face", 1])]
    assert compute_changed_fraction(*mouths) > 0.08
    for side in ("left", "right"):
        open_top, fist_top = (
            np.nonzero(compute_foreground_mask(default_images[side, stream]))[0].min() for stream in (0, 1)
        )
        assert 0 < open_top < fist_top - 0.15 * len(default_images[side, 0])

    for version in (0, 1):
        with open_tab(avatar=write_vrm(tmp_path / "a.vrm", version)) as tab:
            for viewport, image in tab.capture_poses(NEUTRAL, YAWN_AND_FISTS).items():
                assert compute_changed_fraction(image, default_images[viewport]) < 0.002, (version, viewport)


def test_real_vrm_is_posed_like_the_default_body(open_tab):
    with open_tab(avatar=require_real_vrm()) as tab:
        images = tab.capture_poses(NEUTRAL, NEUTRAL)
        assert tab.page.get_by_text("This avatar has no expressions").is_visible()
    rows, columns = np.nonzero(images["body", 0].min(-1) > 100)
    middle, height = images["body", 0].shape[1] / 2, np.ptp(rows)
    assert columns[rows.argmin()] < middle  # the right hand is the highest point
    assert columns.max() - middle > 0.3 * height > middle - columns.min()  # and the left arm is extended
    assert (rows[columns.argmax()] - rows.min()) / height == pytest.approx(0.33, abs=0.08)  # at the shoulder's height
    for region in ("face", "left", "right"):  # this file skins them to non-humanoid bones
        part = compute_foreground_mask(images[region, 0])
        assert part.mean() > 0.05 and not (part[0].any() or part[:, 0].any() or part[:, -1].any()), region


def test_face_only_estimator_displays_two_large_faces(open_tab):
    faces = [replace(make_pose({}), joints=np.empty((0, 3)), blendshapes={"jawOpen": weight}) for weight in (0, 1)]
    with open_tab(parts=("face",)) as tab:
        images = tab.capture_poses(*faces)
        assert tab.page.locator(".tiles > div").count() == 1
    assert list(images) == [("face", 0), ("face", 1)] and min(images["face", 0].shape[:2]) > 150
    width = min(image.shape[1] for image in images.values())
    assert compute_changed_fraction(*(image[:, :width] for image in images.values())) > 0.01


def test_gpu_interpolates_between_updates_and_skips_an_unchanged_pose(open_tab):
    with open_tab(("face",), FAKE_GPU_SCRIPT) as tab:
        tab.capture_poses(NEUTRAL, NEUTRAL)
        previous_count = tab.render_count
        tab.capture_poses(NEUTRAL, YAWN_AND_FISTS)
        tab.page.wait_for_function(f"renderCount > {previous_count + 1}")
        tab.page.evaluate(WAIT_FOR_FRAMES_SCRIPT, 30)  # on the mocked clock, longer than the interpolation
        final_count = tab.render_count
        tab.server.add_frames(1, create_stream_poses(control=NEUTRAL, perturbed=YAWN_AND_FISTS, floor=None))
        tab.page.evaluate(WAIT_FOR_FRAMES_SCRIPT, 15)
        assert tab.render_count == final_count


def test_interpolation_outlasts_a_late_update_and_completes_after_the_last(browser):
    with start_monitor() as server, open_page(browser, server.url) as page:
        for scored_fps in (3, 6, 15):
            progress_at_arrivals, final_progress = page.evaluate(MEASURE_PROGRESS_SCRIPT, 1000 / scored_fps)
            assert all(0.3 < progress < 1 for progress in progress_at_arrivals), scored_fps
            assert final_progress == 1, scored_fps


def test_smplx_file_replaces_the_default_body(open_tab, tmp_path):
    write_smplx(tmp_path)
    with open_tab(("body",)) as tab:
        control, perturbed = tab.capture_poses(STANDING, WAVING).values()
    assert (
        not compute_shirt_mask(control).any()
        and (control.min(-1) > 100).sum() > 200
        and compute_heat_mask(perturbed).any()
    )


def test_invalid_smplx_file_is_reported_and_the_default_body_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.runtime.weights.list_model_directories", lambda: [tmp_path])
    (tmp_path / "SMPLX_NEUTRAL.npz").write_text("<html>Sign in</html>")
    retargeter = AvatarRetargeter(None)
    assert "SMPLX_NEUTRAL.npz is not an SMPL-X model" in retargeter.serialize_avatar()["notice"]
    assert retargeter.glb == DEFAULT_AVATAR_PATH.read_bytes()
