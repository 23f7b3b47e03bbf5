"""Networks as ONNX graphs: read from TFLite or ONNX files, differentiated, run in torch, and written back."""
