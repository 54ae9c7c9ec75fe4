"""The detector's architecture, its torch twin, and the loss that trains it."""

import struct
from pathlib import Path

import torch
from cfg_builder import CfgBuilder
from torch import Tensor, nn
from torch.nn import functional

SIZE = 320
STRIDES = (8, 16, 32)
ANCHORS = (24, 24, 72, 72, 192, 192)  # one a head: codes are roughly square
SIDES = ((0, 48), (32, 128), (96, 2 * SIZE))  # the codes that each head learns, in input pixels


def describe() -> CfgBuilder:
    """YOLOv3 in miniature, in keys that both C programs know."""
    net = CfgBuilder("A detector of QR codes, trained by scripts/train_qr.py", SIZE)

    def separable(channels: int, filters: int, stride: int = 1) -> int:
        net.conv(channels, 5, stride, groups=channels)
        return net.conv(filters, 1)

    net.conv(16, 3, stride=2)
    stage = {}
    for filters in (32, 48, 64):
        skip = net.conv(filters, 3, stride=2)
        net.conv(filters // 2, 1)
        net.conv(filters, 3)
        stage[filters] = net.shortcut(skip)
    # Wide, cheap kernels let the coarsest cells see a code that fills the frame.
    skip = separable(64, 96, stride=2)
    for _ in range(4):
        separable(96, 96)
        skip = net.shortcut(skip)

    for head, filters, finer in ((2, 96, 64), (1, 64, 48), (0, 48, None)):
        net.conv(filters, 1)
        neck = separable(filters, filters)
        net.yolo(ANCHORS, (head,), classes=1)
        if finer:
            net.route(neck)
            net.conv(filters // 2, 1)
            net.route(net.upsample(), stage[finer])
    return net


class Twin(nn.Module):
    """The described network in torch. Returns each head's raw [N, 6, rows, columns], finest first."""

    def __init__(self, net: CfgBuilder) -> None:
        super().__init__()
        self.layers = net.layers
        self.blocks = nn.ModuleDict()
        channels = [3]
        for index, (section, options) in enumerate(net.layers):
            if section == "convolutional":
                self.blocks[str(index)] = _convolution(channels[-1], options)
                channels.append(options["filters"])
            else:
                channels.append(sum(channels[source] for source in options.get("layers", [-1])))

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs, heads = [], []
        for index, (section, options) in enumerate(self.layers):
            if section == "convolutional":
                x = self.blocks[str(index)](x)
            elif section == "shortcut":
                x = x + outputs[options["from"]]
            elif section == "route":
                x = torch.cat([outputs[source] for source in options["layers"]], dim=1)
            elif section == "upsample":
                x = functional.interpolate(x, scale_factor=options["stride"])
            else:
                heads.insert(0, x.float())
            outputs.append(x)
        return heads

    def save(self, path: Path, seen: int) -> None:
        """Write a .weights file of version 0.2.0, as pjreddie's program does."""
        arrays = []
        for conv, *rest in self.blocks.values():
            if rest:
                norm = rest[0]  # that program adds no epsilon to the variance, so the file carries it
                arrays += [norm.bias, norm.weight, norm.running_mean, norm.running_var + norm.eps]
            else:
                arrays.append(conv.bias)
            arrays.append(conv.weight)
        values = torch.cat([array.detach().flatten() for array in arrays]).cpu().numpy()
        path.write_bytes(struct.pack("<3iq", 0, 2, 0, seen) + values.astype("<f4").tobytes())


class _Depthwise(nn.Conv2d):
    """Always in float32: on a CPU, torch takes several times longer over its gradient in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


def _convolution(channels: int, options: dict) -> nn.Sequential:
    filters, size, normalized = options["filters"], options["size"], "batch_normalize" in options
    groups = options.get("groups", 1)
    conv = (_Depthwise if groups > 1 else nn.Conv2d)(
        channels, filters, size, options["stride"], size // 2, groups=groups, bias=not normalized
    )
    if normalized:
        return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.LeakyReLU(0.1, inplace=True))
    conv.bias.data = torch.tensor([0.0, 0, 0, 0, -5, 5])  # few cells hold an object, and each is a code
    return nn.Sequential(conv)


def overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes whose last axis is centre x, y, width, height."""
    low_a, high_a = a[..., :2] - a[..., 2:] / 2, a[..., :2] + a[..., 2:] / 2
    low_b, high_b = b[..., :2] - b[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2

    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    shared = area((high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0))
    union = area(a[..., 2:]) + area(b[..., 2:]) - shared
    hull = area(high_a.maximum(high_b) - low_a.minimum(low_b))
    return shared / union, shared / union - (hull - union) / hull


def loss(heads: list[Tensor], truths: Tensor) -> Tensor:
    """`truths` is [N, codes, 4] in input pixels, padded with empty boxes."""
    truths = truths[:, None]  # against [N, cells, 1, 4]
    sides = (truths[..., 2] * truths[..., 3]).sqrt()
    total = learners = 0
    for raw, stride, anchor, (smallest, largest) in zip(heads, STRIDES, ANCHORS[::2], SIDES, strict=True):
        steps = torch.arange(raw.shape[-1], device=raw.device)
        cells = torch.cartesian_prod(steps, steps).flip(1)[:, None]
        raw = raw.flatten(2).transpose(1, 2)[:, :, None]
        centres, sizes = (cells + raw[..., :2].sigmoid()) * stride, raw[..., 2:4].clamp(-4, 4).exp() * anchor
        iou, giou = overlap(torch.cat([centres, sizes], dim=-1), truths)

        # A cell learns a code whose centre lies in it or just outside, and is as sure as its box is good.
        near = ((cells + 0.5) * stride - truths[..., :2]).abs() <= stride / 2 + 0.05 * truths[..., 2:]
        learns = near.all(-1) & (sides > smallest) & (sides <= largest)
        confidence = ((iou.detach() / 0.9).clamp(max=1) * learns).amax(-1)
        counts = learns.any(-1) | (iou.amax(-1) < 0.7)  # no blame for a good box from another cell
        doubt = functional.binary_cross_entropy_with_logits(raw[..., 0, 4], confidence, reduction="none")
        misfit = 3 * (1 - giou) + functional.softplus(-raw[..., 5])
        total = total + (doubt * counts).sum() + (misfit * learns).sum()
        learners = learners + learns.sum()
    return total / learners.clamp(min=1)
