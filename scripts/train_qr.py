"""Train the demo's QR-code detector on generated scenes. Needs torch, and in practice a GPU and many cores.

Writes cfg/qr.cfg, cfg/qr.names and data/qr.weights under the output folder. See docs/demo.md.
"""

import argparse
import math
import os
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
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, IterableDataset

PEAK_RATE = 4e-3
WARM_UP = 0.03  # of the run
REPLAY_BATCHES = 1000  # 17 GB of GPU memory at the default batch size


class Examples(IterableDataset):
    """Endless fresh scenes, fitted to the network's input in both of Darknet's ways."""

    def __init__(self, scenes: Scenes) -> None:
        self.scenes = scenes

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(torch.initial_seed())  # differs from worker to worker
        while True:
            picture, boxes = self.scenes.draw(
                rng, SIZE if rng.random() < 0.8 else int(rng.integers(300, 800))
            )
            shape = np.array(picture.shape[1::-1])
            width, height = fitted = shape * SIZE // shape.max() if rng.random() < 0.8 else np.full(2, SIZE)
            left, top = (SIZE - fitted) // 2
            image = np.full((SIZE, SIZE, 3), 128, np.uint8)
            image[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
            truths = np.zeros((MAX_CODES, 4), np.float32)
            truths[: len(boxes)] = boxes * np.tile(fitted, 2) + (left, top, 0, 0)
            yield image, truths


def with_replays(batches: DataLoader, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Each fresh batch, and two earlier ones mirrored: a GPU learns faster than the cores can draw."""
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=REPLAY_BATCHES)
    for batch in batches:
        fresh = tuple(tensor.to(device, non_blocking=True) for tensor in batch)
        recent.append(fresh)
        images, truths = random.choice(recent)
        transposed = images.transpose(1, 2), truths.unflatten(-1, (2, 2)).flip(-1).flatten(-2)
        images, truths = random.choice(recent)
        flipped = images.flip(2), torch.cat([SIZE - truths[..., :1], truths[..., 1:]], dim=-1)
        yield tuple(torch.cat(parts) for parts in zip(fresh, transposed, flipped, strict=True))


def train(model: Twin, batches: DataLoader, seconds: float, device: str) -> tuple[Twin, int]:
    """Train for a fixed time. Returns the moving average of the model, and the number of examples seen."""
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    kernels = [p for p in model.parameters() if p.ndim > 1]
    others = [p for p in model.parameters() if p.ndim == 1]
    groups = [{"params": kernels, "weight_decay": 0.03}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    seen = 0
    for step, (images, truths) in enumerate(with_replays(batches, device)):
        if step == 1:  # the first step is spent on choosing convolution algorithms
            start = time.monotonic()
        progress = (time.monotonic() - start) / seconds if step else 0
        if progress >= 1:
            break
        for group in optimizer.param_groups:
            group["lr"] = PEAK_RATE * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        rgb = images.flip(-1).permute(0, 3, 1, 2) / 255
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            heads = model(rgb)
        cost = loss(heads, truths)
        optimizer.zero_grad()
        cost.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        average.update_parameters(model)
        seen += len(images)
        if step % 500 == 0:
            print(f"{progress:4.0%}  {seen:8} examples  loss {cost.item():.3f}", flush=True)
    return average.module, seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that show no QR code")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--minutes", type=float, default=8.5)
    parser.add_argument("--batch", type=int, default=32, help="fresh scenes a step")
    parser.add_argument("--workers", type=int, default=max(1, os.cpu_count() - 1))
    options = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)  # the workers already fill the cores
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scenes = Scenes(read_photos(options.photos), artwork.random_codes(np.random.default_rng(0), 1000))
    batches = DataLoader(
        Examples(scenes), options.batch, num_workers=options.workers, pin_memory=device == "cuda"
    )
    net = describe()
    model = Twin(net).to(device, memory_format=torch.channels_last)
    model, seen = train(model, batches, 60 * options.minutes, device)

    for folder in ("cfg", "data"):
        (options.out / folder).mkdir(parents=True, exist_ok=True)
    (options.out / "cfg/qr.cfg").write_text(str(net))
    (options.out / "cfg/qr.names").write_text("QR code\n")
    model.save(options.out / "data/qr.weights", seen)
    print(f"trained on {seen} examples")


if __name__ == "__main__":
    main()
