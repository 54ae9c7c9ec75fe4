"""Models in forms that other tools run: GGUF, Darknet's files, ONNX and bare-metal test bundles."""
