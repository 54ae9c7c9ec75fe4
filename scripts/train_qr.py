"""Train the demo's QR-code detector on generated scenes, for a fixed time. Needs torch 2.9 or later.

Writes cfg/qr.cfg, cfg/qr.names and data/qr.weights under the output folder.
See docs/reference/qr-model.md.
"""

import argparse
import random
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from qr import artwork
from qr.model import SIZE, Twin, describe, loss
from qr.scenes import MAX_CODES, Scenes, read_photos
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, IterableDataset

PEAK_RATE = 8e-3
WARM_UP = 0.02  # of the run
FRESH_SCENES = 6  # in each step
REPLAY_BATCHES = 300

# The input's side, and how far through the run it is used. Small inputs teach small codes sooner.
STAGES = ((192, 0.35), (256, 0.55), (SIZE, 1))

Batch = tuple[Tensor, Tensor]  # BGR images [N, side, side, 3], and boxes [N, MAX_CODES, 4] in pixels


class Examples(IterableDataset):
    """Endless fresh scenes, fitted to a square input in both of Darknet's ways."""

    def __init__(self, scenes: Scenes, side: int) -> None:
        self.scenes = scenes
        self.side = side

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng, side = np.random.default_rng(torch.initial_seed()), self.side
        while True:
            longest = side if rng.random() < 0.85 else int(side * rng.uniform(0.7, 2))
            picture, boxes = self.scenes.draw(rng, longest, side)
            shape = np.array(picture.shape[1::-1])
            width, height = fitted = shape * side // shape.max() if rng.random() < 0.8 else np.full(2, side)
            left, top = (side - fitted) // 2
            image = np.full((side, side, 3), 128, np.uint8)
            image[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
            truths = np.zeros((MAX_CODES, 4), np.float32)
            truths[: len(boxes)] = boxes * np.tile(fitted, 2) + (left, top, 0, 0)
            yield image, truths


def batches(scenes: Scenes, side: int) -> Iterator[Batch]:
    """Fresh scenes, each time with twice as many earlier ones mirrored, which cost nothing to draw."""
    recent: deque[Batch] = deque(maxlen=REPLAY_BATCHES)
    for shared in DataLoader(Examples(scenes, side), FRESH_SCENES, num_workers=1, prefetch_factor=8):
        recent.append(fresh := tuple(tensor.clone() for tensor in shared))
        images, truths = random.choice(recent)
        transposed = images.transpose(1, 2), truths.unflatten(-1, (2, 2)).flip(-1).flatten(-2)
        images, truths = random.choice(recent)
        flipped = images.flip(2), torch.cat([side - truths[..., :1], truths[..., 1:]], dim=-1)
        yield tuple(torch.cat(parts) for parts in zip(fresh, transposed, flipped, strict=True))


def as_matrix(kernel: Tensor) -> Tensor:
    """A channels-last kernel's own memory, with a row for each filter."""
    return kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1)


class Optimizer:
    """Muon for the dense hidden convolutions, and AdamW for the rest."""

    def __init__(self, model: Twin) -> None:
        convolutions = (module for module in model.modules() if isinstance(module, nn.Conv2d))
        dense = [conv.weight for conv in convolutions if conv.groups == 1 and conv.bias is None]
        self.matrices = {kernel: as_matrix(kernel) for kernel in dense}
        rest = [parameter for parameter in model.parameters() if parameter not in self.matrices]
        self.parts = (
            torch.optim.Muon(self.matrices.values(), weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, weight_decay=0, fused=True),
        )

    def step(self, rate: float) -> None:
        for kernel, matrix in self.matrices.items():
            matrix.grad = as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()


def train(model: Twin, scenes: Scenes, seconds: float) -> tuple[Twin, int]:
    """Returns the moving average of the model, and the number of examples seen."""
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)
    optimizer = Optimizer(model)
    start, seen, costs = time.monotonic(), 0, []
    for side, until in STAGES:
        for images, truths in batches(scenes, side):
            if (progress := (time.monotonic() - start) / seconds) >= until:
                break
            with torch.autocast("cpu", torch.bfloat16):
                heads = model(images.flip(-1).permute(0, 3, 1, 2) / 255)
            cost = loss(heads, truths)
            model.zero_grad()
            cost.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step(PEAK_RATE * min(progress / WARM_UP, 1 - progress))
            average.update_parameters(model)
            seen += len(images)
            costs.append(cost.item())
            if len(costs) % 100 == 0:
                print(f"{progress:4.0%}  {seen:8} examples  loss {np.mean(costs[-100:]):.3f}", flush=True)
    return average.module, seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that show no QR code")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # a step is too small to share out
    cv2.setNumThreads(0)
    scenes = Scenes(read_photos(options.photos), artwork.random_codes(np.random.default_rng(0), 300))
    net = describe()
    model, seen = train(Twin(net).to(memory_format=torch.channels_last), scenes, 60 * options.minutes)

    for folder in ("cfg", "data"):
        (options.out / folder).mkdir(parents=True, exist_ok=True)
    (options.out / "cfg/qr.cfg").write_text(str(net))
    (options.out / "cfg/qr.names").write_text("QR code\n")
    model.save(options.out / "data/qr.weights", seen)
    print(f"trained on {seen} examples")


if __name__ == "__main__":
    main()
