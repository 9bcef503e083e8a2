"""One step of a policy as an ONNX graph."""
