"""The heads of detectors and segmenters as plain records, and the decoding of boxes from their outputs.

A record holds only numbers, strings and tuples. The layer of the same cfg section makes it.
"""

from .base import BoxHead, Candidates, zero_up_to
from .detection import DetectionHead
from .region import RegionHead
from .solo import SoloHead
from .tables import by_cell, stacked
from .yolo import GaussianYoloHead, YoloHead

__all__ = [
    "BoxHead",
    "Candidates",
    "DetectionHead",
    "GaussianYoloHead",
    "RegionHead",
    "SoloHead",
    "YoloHead",
    "by_cell",
    "stacked",
    "zero_up_to",
]
