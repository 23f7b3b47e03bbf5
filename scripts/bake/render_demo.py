"""Render the demo clips and their ground truth into streamer/sources/demo_clip. See docs/avatars.md."""

import argparse
from typing import NamedTuple

import av
import numpy as np
from animation import DURATION_S, FULL_BODY_ANIMATION, WEBCAM_ANIMATION, Animation, evaluate_animation
from av.video.reformatter import ColorRange, Colorspace
from character import build_character
from renderer import FRAME_SIZE, Camera, Lighting, SceneRenderer

from streamer.body.skeleton import INDEX, NAMES
from streamer.body.skinned_mesh import SkinnedMesh
from streamer.geometry import compute_person_box
from streamer.sources.demo import CLIPS, DemoClip

FPS = 30
FRAME_COUNT = DURATION_S * FPS
# SMPL's 24 joints. Its last two, the hands, lie at the middle fingers' knuckles.
TRUTH_JOINTS = {name: INDEX[name] for name in NAMES[:22]} | {
    "left_hand": INDEX["left_middle1"],
    "right_hand": INDEX["right_middle1"],
}


class RenderConfig(NamedTuple):
    camera: Camera
    lighting: Lighting
    animation: Animation
    crf: int  # x264's constant rate factor


RENDER_CONFIGS = {
    "demo": RenderConfig(
        Camera(765.0, (0.03, 1.15, 3.1), 0.088), Lighting((0.42, 0.62, 0.66)), FULL_BODY_ANIMATION, crf=13
    ),
    # Dim frontal light, as from a screen. Under the other clip's light, `open-mouth` moves the lips half as far.
    "demo:webcam": RenderConfig(
        Camera(560.0, (0.0, 1.5, 1.1), 0.11, near=0.3), Lighting((0.1, 0.2, 0.95), 0.62), WEBCAM_ANIMATION, crf=16
    ),
}


def compute_sole_height(figure: SkinnedMesh) -> float:
    """Return the y coordinate of the soles in the T pose, in metres."""
    ankle = INDEX["left_ankle"]
    return figure.rig.joints[ankle, 1] + figure.inverse_bind_matrices[ankle, 1, 3] + figure.vertices[:, 1].min()


def render_clip(figure: SkinnedMesh, config: RenderConfig, clip: DemoClip) -> None:
    """Write the video and the ground truth of `figure` to the paths of `clip`."""
    camera = config.camera
    renderer = SceneRenderer(figure, camera, config.lighting)
    sole_height = compute_sole_height(figure)
    joints = []
    poses = [evaluate_animation(figure.rig, config.animation, frame_index / FPS) for frame_index in range(FRAME_COUNT)]
    with av.open(clip.video_path, "w", options={"movflags": "faststart"}) as container:
        options = {"crf": str(config.crf), "preset": "slow", "g": str(FRAME_COUNT)}
        stream = container.add_stream("libx264", FPS, options=options)
        stream.cctx.height, stream.cctx.width = FRAME_SIZE
        stream.cctx.colorspace = Colorspace.ITU601
        stream.cctx.color_range = ColorRange.MPEG
        for orientations, positions, expression in poses:
            positions[:, 1] -= sole_height
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(renderer.render_frame(orientations, positions, expression)))
            )
            joints.append(camera.transform_points(positions[list(TRUTH_JOINTS.values())]))
        container.mux(stream.encode())
    pixels = camera.project_points(np.array(joints))
    np.savez_compressed(
        clip.truth_path,
        joint_names=list(TRUTH_JOINTS),
        joints=np.float32(joints),
        boxes=np.int16([compute_person_box(points, FRAME_SIZE) for points in pixels]),
        focal_px=camera.focal_px,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", choices=RENDER_CONFIGS, help="the clips to render (default: all)")
    names = parser.parse_args().clips or RENDER_CONFIGS
    figure = build_character()
    for name in names:
        render_clip(figure, RENDER_CONFIGS[name], CLIPS[name])


if __name__ == "__main__":
    main()
