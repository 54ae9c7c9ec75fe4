"""Following objects from frame to frame, and counting those that cross a line (the `track` extra)."""

from .tracker import Tracker

__all__ = ["Tracker"]
