"""The keyframe animations of the demo clips.

Each channel maps a time in seconds to a value, and is interpolated periodically. Angles are in degrees.
"""

from dataclasses import dataclass

import numpy as np
from character import compute_hand_rotations
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from streamer.arrays import Array
from streamer.body.skeleton import INDEX, NAMES, SIDES, build_basis, compute_forward_kinematics, normalize
from streamer.body.skinned_mesh import Rig

DURATION_S = 10
Keyframes = dict[float, float | tuple[float, ...]]

# An arm pose: shoulder elevation, flexion and roll, elbow flexion, forearm pronation, and finger curl (0 to 1).
ARM_DOWN = (-70, 8, -15, 30, 35, 0.2)
WAVE_IN = (-46, 30, 72, 128, 62, 0.04)
WAVE_OUT = (-44, 26, 74, 98, 62, 0.0)
PALM_UP = (-64, 8, 42, 52, -10, 0.06)
HANDS_UP = (-28, 20, 80, 98, 68, 0.02)
FIST = (-32, 24, 78, 120, 60, 1.0)
ARM_WIDE = (-36, 14, 42, 34, 10, 0.05)
ARM_LOW = (-52, 12, 30, 32, -10, 0.1)
_BOTH_ARMS: Keyframes = {3.1: PALM_UP, 3.9: HANDS_UP, 4.35: FIST, 4.6: FIST, 5.05: HANDS_UP, 5.8: ARM_WIDE}
ARMS: dict[str, Keyframes] = {
    "left": {0: PALM_UP, 0.9: ARM_DOWN, 2.0: ARM_DOWN, **_BOTH_ARMS, 7: ARM_LOW, 8: WAVE_IN, 8.4: WAVE_OUT,
             8.8: WAVE_IN, 9.2: WAVE_OUT},
    "right": {0.2: WAVE_OUT, 0.6: WAVE_IN, 1: WAVE_OUT, 1.4: WAVE_IN, 1.8: WAVE_OUT, 2.2: WAVE_IN, **_BOTH_ARMS,
              7: ARM_WIDE, 8.1: ARM_DOWN, 9.1: PALM_UP},
}  # fmt: skip
# Offsets from the T pose in metres: left, up, forward.
ANKLES: dict[str, Keyframes] = {
    "left": {2.3: (0.02, 0, 0), 2.65: (0.12, 0.07, 0.02), 3: (0.24, 0, 0), 6.2: (0.24, 0, 0),
             6.95: (0.06, 0.27, 0.1), 7.2: (0.05, 0.26, 0.1), 7.9: (0.02, 0, 0)},
    "right": {0: (-0.04, 0, 0), 8.3: (-0.04, 0, 0), 8.65: (-0.06, 0.05, 0.07), 9: (-0.08, 0, 0.1),
              9.3: (-0.08, 0, 0.1), 9.65: (-0.06, 0.05, 0.06)},
}  # fmt: skip
PELVIS: Keyframes = {
    0.3: (0.01, -0.016, 0), 1.3: (0.03, -0.016, 0), 2.3: (-0.06, -0.02, 0), 3.1: (0.08, -0.045, 0),
    3.8: (0.1, -0.035, 0), 4.5: (0.1, -0.19, -0.1), 5.4: (0.1, -0.035, 0), 6.3: (-0.07, -0.065, 0),
    7.1: (-0.115, -0.015, 0), 7.7: (-0.08, -0.022, 0), 8.5: (0.06, -0.02, 0), 9.4: (0.05, -0.028, 0.02),
}  # fmt: skip
# Euler angles: pitch forward, yaw left, roll right.
HIPS: Keyframes = {
    0.5: (0, -5, 2),
    2.3: (0, 0, -2),
    3.5: (0, 4, 0),
    4.5: (14, 0, 0),
    5.5: (0, 0, 0),
    7: (-2, -8, 3),
    8.8: (0, 7, 2),
}
CHEST: Keyframes = {
    1: (0, -7, -6),
    2.8: (0, 5, 3),
    3.8: (-3, 0, 0),
    4.5: (5, 0, 0),
    5.8: (-2, 14, 2),
    7: (3, -4, -5),
    8.7: (0, 4, 3),
}
HEAD: Keyframes = {
    0.3: (2, 6, 5),
    1.5: (0, 12, 9),
    2.8: (4, 10, -3),
    3.8: (2, -6, 0),
    4.5: (-14, 0, 0),
    5.8: (2, 6, -4),
    7: (7, -6, 4),
    8.6: (0, -12, -10),
}
JAW: Keyframes = {0.4: 0, 0.7: 7, 0.95: 1, 1.25: 6, 1.7: 0, 3.9: 0, 4.4: 11, 4.7: 11, 5.2: 0, 8.2: 0, 8.55: 7, 9: 0}
BLINK: Keyframes = {
    start + delay: weight for start in (2.1, 5.5, 7.7) for delay, weight in ((0, 0), (0.1, 1), (0.25, 0))
}
EXPRESSION: dict[str, Keyframes] = {
    "blink_left": BLINK,
    "blink_right": BLINK,
    "brows_up": {0: 0.2, 0.8: 0.6, 2: 0.1, 3.8: 0.1, 4.5: 0.9, 5.5: 0.1, 8: 0.1, 8.6: 0.6},
    "smile": {0: 0.5, 1.6: 0.8, 3.2: 0.4, 4.5: 0.1, 5.8: 0.6, 6.9: 0, 7.4: 0, 8.6: 0.8},
    "pucker": {6.3: 0, 7: 0.6, 7.7: 0},
}


@dataclass(frozen=True)
class Animation:
    """The keyframes of every channel."""

    arms: dict[str, Keyframes]
    ankles: dict[str, Keyframes]
    pelvis: Keyframes
    hips: Keyframes
    chest: Keyframes
    head: Keyframes
    jaw: Keyframes
    expression: dict[str, Keyframes]


# A wave, a side step, two fists, a squat, a lifted knee and another wave.
FULL_BODY_ANIMATION = Animation(ARMS, ANKLES, PELVIS, HIPS, CHEST, HEAD, JAW, EXPRESSION)

# Small gestures with both hands in the frame, and a closed mouth.
ARM_RAISED = (-68, 22, 38, 130, 80, 0.08)
ARM_RELAXED = (-72, 18, 34, 122, 76, 0.16)
ARM_OUTWARD = (-67, 20, 45, 128, 78, 0.03)
ARM_INWARD = (-66, 24, 35, 133, 82, 0.06)
WEBCAM_ANIMATION = Animation(
    arms={
        "left": {0: ARM_RELAXED, 2: ARM_RAISED, 3.6: ARM_RELAXED, 5.2: ARM_INWARD, 6.2: ARM_OUTWARD, 7.2: ARM_INWARD,
                 8.3: ARM_OUTWARD},
        "right": {0.3: ARM_INWARD, 1.3: ARM_OUTWARD, 2.3: ARM_INWARD, 3.4: ARM_OUTWARD, 5.2: ARM_RELAXED,
                  7: ARM_RAISED, 8.8: ARM_RELAXED},
    },
    ankles={"left": {0: (0.02, 0, 0)}, "right": {0: (-0.02, 0, 0)}},
    pelvis={0.5: (-0.012, -0.016, 0), 3: (0.004, -0.018, 0.008), 5.8: (0.014, -0.016, 0), 8.2: (0, -0.018, -0.006)},
    hips={1: (0, -2, 0.5), 6: (0, 2, -0.5)},
    chest={1.5: (0, -3, -1), 4: (2, 0, 0), 6.5: (0, 3, 1), 9: (-1, 0, 0)},
    head={0.4: (0, 3, 2), 2: (-2, 8, 3), 3.4: (3, 2, 0), 4.3: (-2, 0, -1), 6.4: (0, -8, -3), 8.4: (2, -2, 0)},
    jaw={0: 0},
    expression={
        "blink_left": BLINK,
        "blink_right": BLINK,
        "brows_up": {0: 0.1, 1.4: 0.4, 3: 0.1, 5.8: 0.1, 6.8: 0.35, 8.4: 0.1},
        "smile": {0: 0.1, 1.8: 0.3, 4.2: 0.05, 7: 0.25},
        "pucker": {0: 0},
    },
)  # fmt: skip


def interpolate_keyframes(keyframes: Keyframes, time_s: float) -> Array:
    """Return the value at `time_s`, by monotone cubic interpolation with a period of DURATION_S."""
    times = np.add.outer((-DURATION_S, 0, DURATION_S), list(keyframes)).ravel()
    return PchipInterpolator(times, list(keyframes.values()) * 3)(time_s % DURATION_S)


def _euler_to_matrix(order: str, degrees: Array | tuple[float, ...]) -> Array:
    return Rotation.from_euler(order, degrees, degrees=True).as_matrix()


def evaluate_animation(rig: Rig, animation: Animation, time_s: float) -> tuple[Array, Array, Array]:
    """Evaluate `animation` on `rig`.

    Args:
        rig: The character's skeleton.
        animation: The keyframes.
        time_s: The time in seconds.

    Returns:
        The joints' orientations (53, 3, 3) and positions (53, 3) in metres, and one weight for each of `rig.morphs`.
    """
    local_rotations = {name: np.eye(3) for name in NAMES}
    local_rotations["pelvis"] = _euler_to_matrix("xyz", interpolate_keyframes(animation.hips, time_s))
    local_rotations["spine1"] = local_rotations["spine2"] = local_rotations["spine3"] = _euler_to_matrix(
        "xyz", interpolate_keyframes(animation.chest, time_s) / 3
    )
    local_rotations["neck"] = local_rotations["head"] = _euler_to_matrix(
        "xyz", interpolate_keyframes(animation.head, time_s) / 2
    )
    local_rotations["jaw"] = _euler_to_matrix("xyz", (float(interpolate_keyframes(animation.jaw, time_s)), 0, 0))
    pelvis_offset = interpolate_keyframes(animation.pelvis, time_s)
    for side, side_sign in zip(SIDES, (1, -1), strict=True):
        elevation, flexion, roll, elbow_flexion, pronation, curl = interpolate_keyframes(animation.arms[side], time_s)
        collar_elevation = (elevation + 38) * 0.2
        local_rotations[f"{side}_collar"] = _euler_to_matrix("ZYX", (side_sign * collar_elevation, 0, 0))
        local_rotations[f"{side}_shoulder"] = _euler_to_matrix(
            "ZYX", (side_sign * (elevation - collar_elevation), -side_sign * flexion, -roll)
        )
        local_rotations[f"{side}_elbow"] = _euler_to_matrix("ZYX", (0, -side_sign * elbow_flexion, pronation / 2))
        local_rotations[f"{side}_wrist"] = _euler_to_matrix("XYZ", (pronation / 2, 0, side_sign * 8))
        fingers = NAMES[INDEX[f"{side}_index1"] :][:15]
        local_rotations |= zip(
            fingers, Rotation.from_rotvec(compute_hand_rotations(side, curl)).as_matrix(), strict=True
        )
        ankle = interpolate_keyframes(animation.ankles[side], time_s)
        local_rotations |= _solve_leg_ik(rig, side, local_rotations["pelvis"], ankle - pelvis_offset, ankle[1])
    orientations, positions = compute_forward_kinematics(rig.joints, np.array(list(local_rotations.values())))
    return (
        orientations,
        positions + pelvis_offset,
        np.array([interpolate_keyframes(animation.expression[name], time_s) for name in rig.morphs]),
    )


def _solve_leg_ik(rig: Rig, side: str, pelvis: Array, offset: Array, foot_height: float) -> dict[str, Array]:
    """Return the leg rotations that put the ankle at `offset` from its T-pose position. This prevents foot sliding."""
    names = [f"{side}_{joint}" for joint in ("hip", "knee", "ankle")]
    hip, knee, ankle = (rig.joints[INDEX[name]] - rig.joints[0] for name in names)
    thigh_length = np.linalg.norm(knee - hip)
    shin_length = np.linalg.norm(ankle - knee)
    hip_to_ankle = ankle + offset - pelvis @ hip
    distance = np.linalg.norm(hip_to_ankle)
    assert distance < thigh_length + shin_length, (
        f"the {side} ankle is {distance:.3f} m from the hip, beyond the leg's length"
    )
    toe_out_degrees = 12 if side == "left" else -12
    down, forward, lateral = build_basis(hip_to_ankle, _euler_to_matrix("xyz", (0, toe_out_degrees, 0))[:, 2]).T
    knee_projection = (thigh_length**2 - shin_length**2 + distance**2) / (2 * distance)
    hip_to_knee = down * knee_projection + forward * np.sqrt(thigh_length**2 - knee_projection**2)
    upper, lower = (
        build_basis(bone, lateral) @ build_basis(normalize(knee - hip), np.array([-1.0, 0, 0])).T
        for bone in (hip_to_knee, hip_to_ankle - hip_to_knee)
    )
    foot = _euler_to_matrix("xyz", (110 * foot_height, toe_out_degrees, 0))  # a raised foot is plantar-flexed
    return dict(zip(names, (pelvis.T @ upper, upper.T @ lower, lower.T @ foot), strict=True))
