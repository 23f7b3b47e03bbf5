"""Execution infrastructure: devices, threads, CUDA graphs, ONNX Runtime sessions and cached files."""
