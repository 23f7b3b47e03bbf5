from dataclasses import replace

import numpy as np


def test_predicted_crops_are_those_of_the_next_tracked_frame(mediapipe, demo_frames):
    track = mediapipe.tracker()
    pose, next_pose = (track(frame.rgb, frame.time_s) for frame in demo_frames[:2])
    predicted = mediapipe.predict_crops(pose)
    assert all(predicted.hand_crops) and predicted.face_crop
    assert predicted.hand_crops == next_pose.hand_crops != pose.hand_crops
    assert predicted.face_crop == next_pose.face_crop != pose.face_crop
    assert predicted.crop == pose.crop
    assert np.array_equal(predicted.hands, pose.hands)


def test_a_missing_part_gets_no_predicted_crop(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    body = mediapipe.predict_crops(mediapipe.tracker(body_only=True)(rgb, 0))
    assert not any(body.hand_crops) and body.face_crop is None
    pose = mediapipe.tracker()(rgb, 0)
    one_hand = mediapipe.estimate_like(rgb, replace(pose, hand_crops=(None, pose.hand_crops[1])))
    left, right = mediapipe.predict_crops(one_hand).hand_crops
    assert left is None and right is not None
