"""Describe a Darknet network in a few lines of Python, and print it as a cfg."""

from collections.abc import Sequence


class CfgBuilder:
    """Each method appends a layer and returns its index, for later routes and shortcuts to name."""

    def __init__(self, title: str, size: int, activation: str = "leaky", **net_options: object) -> None:
        self.title = title
        self.activation = activation  # of the convolutions added from now on
        self.net_options = {"batch": 1, "width": size, "height": size, "channels": 3, **net_options}
        self.layers: list[tuple[str, dict[str, object]]] = []

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def add(self, section: str, **options: object) -> int:
        self.layers.append((section, options))
        return self.last

    def conv(self, filters: int, size: int, stride: int = 1, groups: int = 1) -> int:
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        if groups > 1:
            shape["groups"] = groups
        return self.add("convolutional", batch_normalize=1, **shape, activation=self.activation)

    def maxpool(self, size: int, stride: int) -> int:
        return self.add("maxpool", size=size, stride=stride)

    def upsample(self) -> int:
        return self.add("upsample", stride=2)

    def route(self, *sources: int, **options: object) -> int:
        return self.add("route", layers=[source - len(self.layers) for source in sources], **options)

    def shortcut(self, source: int) -> int:
        return self.add("shortcut", **{"from": source - len(self.layers)}, activation="linear")

    def yolo(self, anchors: Sequence[int], mask: Sequence[int], classes: int = 80, **options: object) -> int:
        """A detection head: the linear convolution that predicts, and the layer that decodes it."""
        filters = len(mask) * (5 + classes)
        self.add("convolutional", filters=filters, size=1, stride=1, pad=1, activation="linear")
        return self.add("yolo", mask=mask, anchors=anchors, num=len(anchors) // 2, classes=classes, **options)

    def __str__(self) -> str:
        blocks = [f"# {self.title}\n", _section("net", self.net_options)]
        blocks += [f"# {index}\n{_section(*layer)}" for index, layer in enumerate(self.layers)]
        return "\n".join(blocks)


def _section(name: str, options: dict[str, object]) -> str:
    lines = [f"[{name}]"]
    for key, value in options.items():
        lines.append(f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}")
    return "\n".join(lines) + "\n"
