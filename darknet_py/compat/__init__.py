"""The calls that scripts written for either darknet.py, or for OpenCV 4's dnn module, make."""

from .alexeyab import (
    bbox2points,
    class_colors,
    detect_image,
    draw_boxes,
    free_network_ptr,
    load_network,
    network_height,
    network_width,
    print_detections,
)
from .detection_model import DetectionModel
from .images import copy_image_from_bytes, free_image, load_image, make_image
from .net import readNet, readNetFromDarknet
from .pjreddie import classify, detect, load_meta, load_net, load_net_custom, performDetect, set_gpu

__all__ = [
    "DetectionModel",
    "bbox2points",
    "class_colors",
    "classify",
    "copy_image_from_bytes",
    "detect",
    "detect_image",
    "draw_boxes",
    "free_image",
    "free_network_ptr",
    "load_image",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_image",
    "network_height",
    "network_width",
    "performDetect",
    "print_detections",
    "readNet",
    "readNetFromDarknet",
    "set_gpu",
]
