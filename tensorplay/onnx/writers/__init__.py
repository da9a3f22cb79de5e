"""From the ops of a graph to those of ONNX."""
