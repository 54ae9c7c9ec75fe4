"""Write the YOLO cfgs and coco.data. Usage: python scripts/make_cfgs.py [FOLDER]

The files hold only what inference reads, and take the published weights.
"""

import sys
from pathlib import Path

from cfg_builder import CfgBuilder

# Width and height pairs, in pixels of the network's input.
TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
V3_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
V4_ANCHORS = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
V4_NMS = {"nms_kind": "greedynms", "beta_nms": 0.6}

DARKNET53_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))  # filters, residual blocks

COCO_DATA = """\
classes = 80
names = data/coco.names
valid = data/coco_valid.txt
eval = coco
"""


def residuals(net: CfgBuilder, count: int, narrow: int, wide: int) -> None:
    for _ in range(count):
        skip = net.last
        net.conv(narrow, 1)
        net.conv(wide, 3)
        net.shortcut(skip)


def alternate(net: CfgBuilder, filters: int, count: int) -> int:
    """An odd number of convolutions, by turns 1x1 and 3x3 with twice the filters."""
    for _ in range(count // 2):
        net.conv(filters, 1)
        net.conv(2 * filters, 3)
    return net.conv(filters, 1)


def enlarge(net: CfgBuilder, filters: int) -> int:
    net.conv(filters, 1)
    return net.upsample()


def yolov3() -> CfgBuilder:
    net = CfgBuilder("YOLOv3 (Redmon and Farhadi, 2018), for COCO's 80 classes", 608)
    net.conv(32, 3)
    stage = {}
    for filters, blocks in DARKNET53_STAGES:
        net.conv(filters, 3, stride=2)
        residuals(net, blocks, filters // 2, filters)
        stage[filters] = net.last

    for filters, mask in ((512, (6, 7, 8)), (256, (3, 4, 5)), (128, (0, 1, 2))):
        neck = alternate(net, filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(V3_ANCHORS, mask)
        if filters > 128:
            net.route(neck)
            net.route(enlarge(net, filters // 2), stage[filters])
    return net


def tiny_heads(net: CfgBuilder, fine: int, fine_mask: tuple[int, ...], **options: object) -> None:
    neck = net.conv(256, 1)
    net.conv(512, 3)
    net.yolo(TINY_ANCHORS, (3, 4, 5), **options)
    net.route(neck)
    net.route(enlarge(net, 128), fine)
    net.conv(256, 3)
    net.yolo(TINY_ANCHORS, fine_mask, **options)


def yolov3_tiny() -> CfgBuilder:
    net = CfgBuilder("YOLOv3-tiny (Redmon and Farhadi, 2018), for COCO's 80 classes", 416)
    stage = {}
    for filters in (16, 32, 64, 128, 256, 512):
        stage[filters] = net.conv(filters, 3)
        net.maxpool(2, stride=2 if filters < 512 else 1)
    net.conv(1024, 3)
    tiny_heads(net, stage[256], (0, 1, 2))
    return net


def cross_stage(net: CfgBuilder, filters: int, blocks: int) -> int:
    """A Darknet-53 stage in which half of the channels bypass the residual blocks."""
    branch = max(filters // 2, 64)
    entry = net.conv(filters, 3, stride=2)
    bypass = net.conv(branch, 1)
    net.route(entry)
    net.conv(branch, 1)
    residuals(net, blocks, filters // 2, branch)
    net.route(net.conv(branch, 1), bypass)
    return net.conv(filters, 1)


def pyramid_pool(net: CfgBuilder) -> None:
    source = net.last
    pools: list[int] = []
    for size in (5, 9, 13):
        if pools:
            net.route(source)
        pools.append(net.maxpool(size, stride=1))
    net.route(*reversed(pools), source)


def yolov4() -> CfgBuilder:
    net = CfgBuilder("YOLOv4 (Bochkovskiy, Wang and Liao, 2020), for COCO's 80 classes", 608, "mish")
    net.conv(32, 3)
    stage = {filters: cross_stage(net, filters, blocks) for filters, blocks in DARKNET53_STAGES}

    net.activation = "leaky"
    alternate(net, 512, 3)
    pyramid_pool(net)
    neck = {512: alternate(net, 512, 3)}
    for filters in (256, 128):
        coarse = enlarge(net, filters)
        net.route(stage[2 * filters])
        net.route(net.conv(filters, 1), coarse)
        neck[filters] = alternate(net, filters, 5)

    for filters, mask, scale in ((128, (0, 1, 2), 1.2), (256, (3, 4, 5), 1.1), (512, (6, 7, 8), 1.05)):
        if filters > 128:
            net.route(neck[filters // 2])
            net.route(net.conv(filters, 3, stride=2), neck[filters])
            neck[filters] = alternate(net, filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(V4_ANCHORS, mask, scale_x_y=scale, **V4_NMS)
    return net


def yolov4_tiny() -> CfgBuilder:
    net = CfgBuilder("YOLOv4-tiny (Wang, Bochkovskiy and Liao, 2020), for COCO's 80 classes", 416)
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    for filters in (64, 128, 256):
        entry = net.conv(filters, 3)
        net.route(entry, groups=2, group_id=1)
        first = net.conv(filters // 2, 3)
        net.route(net.conv(filters // 2, 3), first)
        merged = net.conv(filters, 1)
        net.route(entry, merged)
        net.maxpool(2, stride=2)
    net.conv(512, 3)
    # The published weights were trained with this mask, which leaves the smallest anchor unused.
    tiny_heads(net, merged, (1, 2, 3), scale_x_y=1.05, **V4_NMS)
    return net


def main(folder: Path) -> None:
    for describe in (yolov3, yolov3_tiny, yolov4, yolov4_tiny):
        (folder / f"{describe.__name__.replace('_', '-')}.cfg").write_text(str(describe()))
    (folder / "coco.data").write_text(COCO_DATA)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "cfg")
