"""ONNX's operators as torch functions, which take a node's inputs by position and its attributes by name."""
