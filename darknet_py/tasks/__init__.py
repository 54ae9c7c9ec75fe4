"""Whole jobs on top of a network, and the pipeline that takes any of them over many pictures."""
