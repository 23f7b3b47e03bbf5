"""The user's own estimator: an ONNX or TFLite file, a torch module, or a Python factory."""
