"""The C programs' flags, for the commands that do not declare them.

C reads one set of flags for a whole family of commands, so old command lines carry some that never did
anything. Each is dropped, with a note.
"""

from typing import NamedTuple

# Every command accepts these flags without a note. The numbers say how many values follow each flag.
HARMLESS = {"nogpu": 0, "dont_show": 0, "cuda_debug_sync": 0, "i": 1}

# In these lists, = marks a flag that takes a value.
_EVERYWHERE = "fullscreen gpus="
_DETECTOR = """avg= avgframes= benchmark benchmark_layers c= chart= clear dontdraw_bbox ext_output fps= h=
    height= hier= http_post_host= iou_thresh= json_file_output= json_port= letter_box mAP_epochs= map
    mjpeg_port= num_of_clusters= out= out_filename= points= prefix= s= save_labels show show_imgs thresh=
    time_limit_sec= w= width="""
_CLASSIFIER = "benchmark benchmark_layers c= chart= clear dontuse_opencv mjpeg_port= show_imgs t= topk"
_FAMILIES = {
    **dict.fromkeys(("detect", "detector"), _DETECTOR),
    **dict.fromkeys(("classify", "classifier"), _CLASSIFIER),
    "rnn": "clear file= tokenized",
}

_REASONS = {
    **dict.fromkeys(("avg", "avgframes"), "each frame is detected by itself"),
    **dict.fromkeys(("w", "h", "fps"), "a camera runs at its own size and rate"),
    **dict.fromkeys(("width", "height"), "-size WxH sets the network's size"),
    "benchmark_layers": "`darknet profile` times the layers",
    "fullscreen": "no window fills the screen",
    "gpus": "-i N chooses one GPU",
    "http_post_host": "nothing is posted; -json_file_output writes a video's results",
    "s": "no frames are skipped",
}


class Ignored(NamedTuple):
    values: int
    note: str | None


def ignored_by(command: str) -> dict[str, Ignored]:
    """The flags that a command such as "detector valid" ignores, by their names without the dash."""
    flags = {name: Ignored(values=values, note=None) for name, values in HARMLESS.items()}
    for word in f"{_EVERYWHERE} {_FAMILIES.get(command.partition(' ')[0], '')}".split():
        name = word.rstrip("=")
        reason = _REASONS.get(name, f"it does not apply to `darknet {command}`")
        flags[name] = Ignored(values=1 if word.endswith("=") else 0, note=f"-{name} is ignored: {reason}")
    return flags
