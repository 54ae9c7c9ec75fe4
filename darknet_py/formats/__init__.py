"""Reading, writing and downloading files: cfg, .data, .names, .weights, GGUF, .pth and records."""
