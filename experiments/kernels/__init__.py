"""Our kernels beside those of TVM, PyTorch, NumPy and ONNX Runtime."""
