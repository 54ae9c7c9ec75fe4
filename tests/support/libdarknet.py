"""The structures of pjreddie's library."""

import ctypes
from ctypes import POINTER, c_float, c_int


class Detection(ctypes.Structure):
    _fields_ = [
        ("box", c_float * 4),
        ("classes", c_int),  # which only [yolo] fills in
        ("scores", POINTER(c_float)),
        ("mask", POINTER(c_float)),
        ("objectness", c_float),
        ("sort_class", c_int),
    ]
