"""ONNX exports, built with optimum and run with onnxruntime."""
