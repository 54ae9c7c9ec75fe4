"""Train a small SOLOv2 on generated shapes with mmdetection: the model that the tests segment with.

    python scripts/train_solov2_shapes.py [--steps 800] [--out tests/data/solov2/shapes.pth]

It takes about a minute of one core. mmdet_oracle.py says what to install. Afterwards, run
record_solov2.py.
"""

import argparse

import cv2
import mmdet_oracle
import numpy as np
import torch

CLASSES = ("box", "disc", "triangle")
WIDTH = 160
HEIGHT = 128
BATCH = 2

# The grids, groups and size are not mmdetection's defaults, so a reader must get them from the metadata.
SMALL_MODEL = {
    "model.backbone": {"base_channels": 8, "stem_channels": 8, "frozen_stages": -1, "norm_eval": False},
    "model.neck": {"in_channels": [8, 16, 32, 64], "out_channels": 24},
    "model.mask_head": {
        "num_classes": len(CLASSES),
        "in_channels": 24,
        "feat_channels": 32,
        "num_grids": [20, 16, 12, 8, 6],
        "scale_ranges": ((1, 32), (20, 48), (36, 80), (64, 128), (96, 256)),
        "norm_cfg": {"type": "GN", "num_groups": 8},
        "mask_feature_head": {"feat_channels": 24, "out_channels": 16, "norm_cfg.num_groups": 4},
    },
    "test_dataloader.dataset.pipeline.1.scale": (WIDTH, HEIGHT),
}


def flatten_config(tree, prefix=""):
    """Yield each value of a nested dict, with its keys joined by dots."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def scene(random, width, height):
    """Return a BGR picture, the visible mask of each shape, and their class numbers."""
    picture = np.full((height, width, 3), random.integers(0, 50, 3), np.uint8)
    masks = []
    labels = []
    for _ in range(random.integers(2, 7)):
        label = random.integers(len(CLASSES))
        mask = np.zeros((height, width), np.uint8)
        radius = int(random.uniform(0.09, 0.22) * min(width, height))
        x, y = (int(random.integers(radius // 2, side - radius // 2)) for side in (width, height))
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        if CLASSES[label] == "box":
            cv2.rectangle(mask, (left, top), (right, bottom), 1, cv2.FILLED)
        elif CLASSES[label] == "disc":
            cv2.circle(mask, (x, y), radius, 1, cv2.FILLED)
        else:
            cv2.fillConvexPoly(mask, np.array([(x, top), (right, bottom), (left, bottom)]), 1)
        if all((mask & other).sum() < 0.15 * min(mask.sum(), other.sum()) for other in masks):
            colour = random.integers(60, 170, 3)
            colour[label] += 85  # Without a tint for each class, the classes take far longer to learn.
            picture[mask > 0] = colour
            masks = [other & ~mask for other in masks] + [mask]
            labels.append(label)
    return picture, np.array(masks), np.array(labels)


def training_batch(random):
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData

    width, height = random.permutation([WIDTH, HEIGHT]).tolist()
    batch = {"inputs": [], "data_samples": []}
    for _ in range(BATCH):
        picture, masks, labels = scene(random, width, height)
        boxes = [(x, y, x + w, y + h) for x, y, w, h in map(cv2.boundingRect, masks)]
        sample = DetDataSample(metainfo={"img_shape": (height, width), "ori_shape": (height, width)})
        sample.gt_instances = InstanceData(
            bboxes=torch.tensor(boxes, dtype=torch.float32),
            labels=torch.from_numpy(labels),
            masks=BitmapMasks(masks, height, width),
        )
        batch["inputs"].append(torch.from_numpy(picture).permute(2, 0, 1))
        batch["data_samples"].append(sample)
    return batch


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--out", default="tests/data/solov2/shapes.pth")
    args = parser.parse_args()

    from mmengine.logging import MessageHub

    torch.set_num_threads(1)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    cfg = mmdet_oracle.config(mmdet_oracle.LIGHT_R18, dict(flatten_config(SMALL_MODEL)))
    model = mmdet_oracle.build(cfg)
    model.init_weights()
    model.train()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=args.steps, pct_start=0.1)
    hub = MessageHub.get_instance("shapes")
    for step in range(args.steps):
        if step == args.steps // 4:
            model.backbone.eval()  # This freezes batch norm, since two pictures' statistics are too noisy.
        losses = model(**model.data_preprocessor(training_batch(random), training=True), mode="loss")
        optimizer.zero_grad()
        loss = sum(losses.values())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            hub.update_scalar("train/loss", loss.item())
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    # Laid out as mmengine's runner saves one, less the optimizer's state, which would triple the size.
    meta = {"cfg": cfg.pretty_text, "dataset_meta": {"classes": CLASSES}, "iter": args.steps}
    torch.save({"meta": meta, "state_dict": model.state_dict(), "message_hub": hub.state_dict()}, args.out)


if __name__ == "__main__":
    main()
