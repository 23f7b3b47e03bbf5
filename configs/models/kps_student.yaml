# Peppa's student landmark network. Copy this file beside the model.
# Its makers publish kps_student.onnx in Skps/pretrained/ of https://github.com/610265158/Peppa_Pig_Face_Landmark
# (Apache-2.0).
part: face
joint_names: wflw-98
output: output
units: normalised
box_ratio: 1.4
fit: width
channels: bgr  # its pipeline passes OpenCV's frames on unconverted
