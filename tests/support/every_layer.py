"""Small networks that between them have every kind of layer, with the options that change its maths."""

import gzip
import json
import struct

import numpy as np
from hypothesis import strategies as st

from darknet_py.importers.loading import describe_model
from darknet_py.ops.activations import ACTIVATIONS

TREE = "animal -1\nplant -1\ncat 0\ndog 0\nbird 0\nfern 1\npuppy 3\nhound 3\n"


def conv(filters=4, size=3, options=""):
    return f"[conv] filters={filters} size={size} {options} pad=1 activation=leaky"


_REGION = conv(26, 1) + " [region] num=2 classes=8 anchors=1,2,3,2"
_YOLO = "classes=3 num=3 anchors=2,3,4,5,7,6"

DETECTORS = {
    "yolo": f"{conv(16)} [yolo] {_YOLO} mask=0,2 scale_x_y=1.2",
    "yolo-new-coords": f"{conv(24, 1, 'activation=logistic')} [yolo] {_YOLO} new_coords=1 scale_x_y=2",
    "two-heads": f"{conv(16)} [yolo] {_YOLO} mask=0,2 [route] layers=0 {conv(14, 3, 'stride=2')} "
    "[Gaussian_yolo] classes=5 num=1 anchors=3,4 yolo_point=left_top",
    "region": _REGION,
    "region-softmax": f"{_REGION} softmax=1 classfix=-1",
    "region-background": f"{conv(26, 1)} [region] num=2 classes=7 coords=5 softmax=1 background=1",
    "detection": "[connected] output=117 [detection] side=3 num=2 classes=3 softmax=1 sqrt=1",
    "detection-plain": "[connected] output=117 [detection] side=3 num=2 classes=3",
}

FEED_FORWARD = {
    # The route keeps the input's channels, and the scale reaches every piece of each function.
    "activations": "[upsample] stride=1 scale=2.5 "
    + " ".join(f"[route] layers=0 [activation] activation={name}" for name in ACTIVATIONS)
    + f" [route] layers={','.join(str(2 + 2 * n) for n in range(len(ACTIVATIONS)))}",
    "conv-batch-norm": conv(6, 3, "batch_normalize=1 stride=2") + conv(6, 4, "groups=3"),
    "conv-geometry": conv(4, 3, "dilation=2 stride_x=2")
    + conv(4, 3, "pad=0 dilation=2")
    + conv(3, 1, "stride=2"),
    "conv-wide-padding": conv(4, 3, "pad=0 padding=4 dilation=3") + conv(2, 1, "pad=0 padding=2"),
    "conv-shared": conv(4, 3, "batch_normalize=1") + conv(4, 3, "batch_normalize=1 share_index=0 stride=2"),
    "conv-binary": conv(4, 3, "xnor=1") + conv(4, 3, "binary=1 flipped=1"),
    "conv-extras": conv(5, 3, "antialiasing=1 stride=2 coordconv=1") + conv(2, 1, "coordconv=1"),
    "residual": conv(32, 1) + conv(16, 1) + conv(32, 3, "activation=mish") + " [shortcut] from=-3",
    "deconv": "[deconv] filters=3 size=4 stride=2 padding=1 batch_normalize=1 activation=relu",
    "connected": "[connected] output=9 batch_normalize=1 [batchnorm] [dropout] [connected] output=4 [cost]",
    "local": "[local] filters=3 size=3 stride=2 pad=1 [local] filters=2 size=2 activation=tanh",
    "norms": "[lrn] size=3 alpha=.05 [batchnorm] [l2norm] [empty] [contrastive] [logistic]",
    "maxpool": "[maxpool] size=2 stride=1 [maxpool] size=5 stride=1 [maxpool] size=3 stride=2 padding=0",
    "maxpool-extras": "[maxpool] size=2 stride=2 antialiasing=2 [maxpool] maxpool_depth=1 out_channels=3",
    "maxpool-wide-padding": "[maxpool] size=3 stride_x=2 padding=4",
    "avgpool": "[local_avgpool] size=3 stride=2 [local_avgpool] size=2 stride=1 [avgpool] [softmax]",
    "softmax": "[softmax] spatial=1 temperature=.5 [softmax] groups=2",
    "softmax-tree": "[connected] output=8 activation=linear [softmax] tree=classes.tree",
    "region-tree": f"{_REGION} tree=classes.tree",
    "route": conv(4) + conv(6) + " [route] layers=0,1 groups=2 group_id=1 [max] stride=2 [route] layers=-1,0",
    "shortcut-smaller": conv(3, 3, "stride=2")
    + " [upsample] "
    + conv(5)
    + " [shortcut] from=0 alpha=.5 beta=2",
    "shortcut-larger": conv(5) + conv(3, 3, "stride=2") + " [shortcut] from=0 activation=leaky",
    "shortcut-weighted": conv(4) + conv(3) + conv(4) + " [shortcut] from=0,1 weights_type=per_channel "
    "weights_normalization=softmax",
    "products": conv() + conv() + " [sam] from=0 [avgpool] [scale_channels] from=-2 activation=swish",
    "implicit": conv() + " [implicit] filters=4 [scale_channels] from=0 [iseg] classes=1 ids=3",
    "resampling": "[upsample] stride=3 scale=.5 [upsample] stride=-4 [crop] crop_width=5 crop_height=4",
    "reorg": "[reorg] stride=2 [reorg3d] stride=2 reverse=1 [reorg3d] stride=2 [reorg] stride=2 reverse=1",
    "reorg-flat": "[reorg] flatten=1 [reorg] extra=3",
    "solo-parts": "[resize] width=13 height=7 [coordinates] [groupnorm] groups=2 activation=relu "
    "[resize] scale=.5 [groupnorm] groups=3 share_index=2",
    **DETECTORS,
}

RECURRENT = {
    "rnn": "[rnn] output=5 hidden=5 shortcut=1 batch_normalize=1 [gru] output=4 tanh=1 [lstm] output=3",
    "crnn": "[crnn] hidden=3 output=2 pad=1 activation=elu [history] [history] history_size=1",
    "conv-lstm": "[conv_lstm] output=4 pad=1 peephole=1 state_constrain=1 "
    "[conv_lstm] output=4 pad=1 bottleneck=1 shortcut=1",
}

WINDOWS = st.builds(
    "{} size={} stride_x={} stride_y={} padding={}".format,
    st.sampled_from(
        ["[max]", *(f"[conv] filters=2 {key}" for key in ("", "dilation=2", "dilation=5", "xnor=1"))]
    ),
    st.integers(1, 7),
    st.integers(1, 5),
    st.integers(1, 5),
    st.integers(0, 8),
)


def write_cfg(folder, layers, net="width=12 height=10 channels=4"):
    """`layers` is a cfg with spaces for its line ends. As ever, the first of two equal keys wins."""
    (folder / "classes.tree").write_text(TREE)
    path = folder / "net.cfg"
    path.write_text("\n".join(f"[net] {net} {layers}".replace("[", " [").split()) + "\n")
    return path


def inputs(network, count=3, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *network.input_shape)).astype(np.float32)


def assert_close(found, expected, tolerance=2e-5):
    """Each array's error is measured against its largest value."""
    assert [array.shape for array in found] == [array.shape for array in expected]
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, 0, tolerance * np.abs(other).max(initial=0), equal_nan=False)


def write_weights(cfg, dialect="pjreddie", header=None):
    """Random values beside the cfg, all positive so that any of them can be a variance."""
    count = describe_model(cfg, dialect=dialect)[0].stored_bytes // 4
    header = header or struct.pack("<3iQ", 0, 2, 5 if dialect == "alexeyab" else 0, 32013312)
    values = np.random.default_rng(1).uniform(0.01, 0.3, count).astype("<f4")
    cfg.with_suffix(".weights").write_bytes(header + values.tobytes())
    return cfg.with_suffix(".weights")


def recorded_cases(shared, folder):
    """The small cases recorded from the C programs, each with its files written: (case, cfg, weights)."""
    cfg, weights = folder / "case.cfg", folder / "case.weights"
    for case in json.loads(gzip.decompress((shared / "conformance/layers.json.gz").read_bytes())):
        generator = np.random.default_rng(1)
        runs = [generator.uniform(low, high, count) for count, low, high in case["recipe"]]
        cfg.write_text(case["cfg"])
        weights.write_bytes(
            struct.pack("<3iQ", 0, 2, 0, 0) + np.concatenate([[], *runs]).astype("<f4").tobytes()
        )
        yield case, cfg, weights
