"""The weights that the models' authors publish."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    size: int  # bytes
    sha256: str
    urls: tuple[str, ...]  # tried in order


PUBLISHED = {
    "yolov3": Published(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (
            "https://pjreddie.com/media/files/yolov3.weights",
            "https://github.com/hank-ai/darknet/releases/download/v2.0/yolov3.weights",
        ),
    ),
    "yolov3-tiny": Published(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        (
            "https://pjreddie.com/media/files/yolov3-tiny.weights",
            "https://data.pjreddie.com/files/yolov3-tiny.weights",
            "https://github.com/hank-ai/darknet/releases/download/v2.0/yolov3-tiny.weights",
        ),
    ),
    "yolov4": Published(
        257_717_640,
        "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
        ("https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal/yolov4.weights",),
    ),
    "yolov4-tiny": Published(
        24_251_276,
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        ("https://github.com/AlexeyAB/darknet/releases/download/yolov4/yolov4-tiny.weights",),
    ),
}
