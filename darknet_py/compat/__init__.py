"""The calls that scripts written for AlexeyAB's darknet.py, or for OpenCV 4's dnn module, make."""

from .alexeyab import (
    bbox2points,
    class_colors,
    copy_image_from_bytes,
    detect_image,
    draw_boxes,
    free_image,
    free_network_ptr,
    load_image,
    load_network,
    make_image,
    network_height,
    network_width,
    print_detections,
)
from .opencv import DetectionModel, readNet, readNetFromDarknet

__all__ = [
    "DetectionModel",
    "bbox2points",
    "class_colors",
    "copy_image_from_bytes",
    "detect_image",
    "draw_boxes",
    "free_image",
    "free_network_ptr",
    "load_image",
    "load_network",
    "make_image",
    "network_height",
    "network_width",
    "print_detections",
    "readNet",
    "readNetFromDarknet",
]
