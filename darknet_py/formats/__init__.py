"""Bytes to plain data and back: cfg, .data, .names, .weights, GGUF and .pth."""
