# RTMPose-m for COCO's 17 joints. Copy this file beside the model, under the model's name.
# Its makers link the ONNX files from projects/rtmpose/ of https://github.com/open-mmlab/mmpose (Apache-2.0).
joint_names: coco-17
head: simcc
range: [0, 255]
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
channels: rgb  # as mmpose does; rtmlib feeds bgr
