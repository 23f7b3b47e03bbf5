# MoveNet SinglePose Lightning, 8-bit. It needs no description: these are the values that its shapes select.
# Its makers publish movenet_single_pose_lightning_ptq.tflite in https://github.com/google-coral/test_data (Apache-2.0).
joint_names: coco-17
units: normalised
order: yx
min_score: 0.2
