"""Whole jobs on top of a network: detection, classification, segmentation and evaluation."""
