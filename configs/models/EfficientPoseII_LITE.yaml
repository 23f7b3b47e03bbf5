# EfficientPose II Lite, with MPII's 16 joints. Copy this file beside the model.
# Its makers publish EfficientPoseII_LITE.tflite in models/tflite/ of https://github.com/daniegr/EfficientPose
# (Apache-2.0).
joint_names: [
  head_top, upper_neck, right_shoulder, right_elbow, right_wrist, thorax, left_shoulder, left_elbow, left_wrist,
  pelvis, right_hip, right_knee, right_ankle, left_hip, left_knee, left_ankle,
]
head: heatmap
range: [-1, 1]
