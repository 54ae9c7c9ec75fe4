"""Looking inside a model: its costs, its stored arrays, its tensors, its time, and tests of its layers."""
