"""`Segmenter` beside mmdetection, picture to masks, and what picking the kernels first saves.

    python scripts/bench_segment.py [--config NAME] [--picture FILE] [--threads N]

mmdet_oracle.py says what to install. The weights are seeded, with the class biases set so that
--candidates scores pass 0.1. Both programs keep every instance, and give whole masks. They are timed
in turn, so that a busy machine slows both alike.
"""

import argparse
import math
import os
import tempfile
from pathlib import Path
from statistics import median

import cv2
import mmdet_oracle
import numpy as np
import torch
from benchmark.clock import in_turn

from darknet_py import Segmenter
from darknet_py.tasks.segmenter import network_and_input
from darknet_py.tasks.solo import Decoder
from darknet_py.vision.pictures import as_picture


def compare(rounds, **functions):
    """Print each function's median time, and the median ratio of the first's time to the second's."""
    first, second = times = in_turn(list(functions.values()), rounds + 1, pause=0.2)[:, 1:]
    cells = [f"{name} {1000 * median(row):.1f} ms" for name, row in zip(functions, times, strict=True)]
    print(f"  {', '.join(cells)}: {median(first / second):.2f}x")


def segmenter_for(model, cfg, threads):
    with tempfile.TemporaryDirectory() as folder:
        torch.save(
            {"meta": {"cfg": cfg.pretty_text}, "state_dict": model.state_dict()}, Path(folder, "m.pth")
        )
        return Segmenter(Path(folder, "m.pth"), thresh=0, threads=threads)


def seeded_model(cfg, picture, candidates):
    torch.manual_seed(0)
    model = mmdet_oracle.build(cfg)
    head = model.mask_head
    torch.nn.init.normal_(head.conv_cls.weight, std=0.02)
    _, x = network_and_input(segmenter_for(model, cfg, 1), picture)
    logits = np.concatenate([level.ravel() for level in mmdet_oracle.head_outputs(model, x)[1:6]])
    head.conv_cls.bias.data += math.log(0.1 / 0.9) - float(np.sort(logits)[-candidates - 1 :][:2].mean())
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default=mmdet_oracle.LIGHT_R18)
    parser.add_argument("--picture", default="data/dog.jpg")
    parser.add_argument("--size", type=int, nargs=2, default=(768, 448), help="to stretch the picture to")
    parser.add_argument("--candidates", type=int, default=100)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    picture = cv2.resize(as_picture(args.picture), args.size)
    cfg = mmdet_oracle.config(args.config)
    model = seeded_model(cfg, picture, args.candidates)
    segmenter = segmenter_for(model, cfg, args.threads)

    (masks, _, scores), found = mmdet_oracle.instances(model, picture), segmenter(picture)
    print(f"instances: mmdetection {len(scores)}, Segmenter {len(found)}")
    if len(scores) == len(found) > 0:
        iou = (masks & found.masks).sum(axis=(1, 2)) / (masks | found.masks).sum(axis=(1, 2))
        print(f"  scores within {np.abs(scores - found.confidence).max():.1e}, least IoU {iou.min():.4f}")
    print("picture to masks")
    compare(
        args.rounds,
        mmdetection=lambda: mmdet_oracle.instances(model, picture),
        Segmenter=lambda: segmenter(picture).masks,
    )

    network, x = network_and_input(segmenter, picture)
    print("the network alone")
    compare(
        args.rounds,
        mmdetection=lambda: mmdet_oracle.head_outputs(model, x),
        ours=lambda: network.forward(x[None]),
    )

    head = network.task.mask_head
    decoder = Decoder(head, thresh=0)
    features, categories, kernels = head.split_outputs([output[0] for output in network.forward(x[None])])
    flat = features.reshape(len(features), -1)
    every = np.concatenate([level.reshape(len(level), -1).T for level in kernels])
    print(
        f"dynamic convolution: {len(decoder.pick(categories, kernels).kernels)} of {len(every)} cells picked"
    )
    compare(
        args.rounds,
        everything=lambda: every @ flat,
        picking=lambda: decoder.pick(categories, kernels).kernels @ flat,
    )


if __name__ == "__main__":
    main()
