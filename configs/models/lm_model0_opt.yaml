# OpenSeeFace's fastest 66-point landmark network. Copy this file beside the model.
# Its makers publish lm_model0_opt.onnx in models/ of https://github.com/emilianavt/OpenSeeFace (BSD-2-Clause).
part: face
joint_names: openseeface-66
head: heatmap-offset
size: [224, 224]
box_ratio: [1.2, 1.25]
fit: stretch
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
min_score: 0.6
