"""ONNX exports, built with optimum and run with onnxruntime."""

GRAPH, DATA = "model.onnx", "model.onnx_data"
"""The files of a folder that is built here: the graph, and its weights."""
