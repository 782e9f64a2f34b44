"""Import models from ONNX."""
