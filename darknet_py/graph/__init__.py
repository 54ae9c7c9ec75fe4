"""A network as a graph of a few typed operations, which is all that the planner, torch and ONNX read.

Each layer's `graph` method adds its nodes. Passes then rewrite the graph, and each reader picks its own.
"""
