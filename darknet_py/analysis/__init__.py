"""Looking inside a model: its costs, its stored arrays, its tensors and its time."""
