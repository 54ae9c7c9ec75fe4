"""Networks in forms that other tools run: ONNX and bare-metal test bundles."""
