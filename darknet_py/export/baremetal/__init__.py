"""Layers as a test for a core with no operating system: C, real data, and the outputs to expect.

The C lives in target/. Only network.c, the memory map and the bench's loader are generated.
"""
