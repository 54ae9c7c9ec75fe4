"""Every layer type, by the names that its section goes by.

The types that no recent YOLO uses are imported only when a cfg names one, which shortens start-up.
"""

from functools import cache

from . import normalization, pointwise, pooling, reshaping, routing
from .base import Layer
from .convolutional import Convolutional
from .softmax import Softmax
from .yolo import GaussianYolo, Yolo


def _by_section(*types: type[Layer]) -> dict[str, type[Layer]]:
    return {name: kind for kind in types for name in (kind.type, *kind.aliases)}


COMMON_SECTIONS = _by_section(
    *(Convolutional, Softmax, Yolo, GaussianYolo),
    *(normalization.BatchNorm, normalization.LocalResponseNorm, normalization.L2Norm),
    *(pooling.MaxPool, pooling.AvgPool, pooling.LocalAvgPool),
    *(routing.Route, routing.Shortcut, routing.ScaleChannels, routing.Sam),
    *(reshaping.Upsample, reshaping.Reorg, reshaping.Reorg3d, reshaping.Crop),
    *(pointwise.ActivationLayer, pointwise.Logistic, pointwise.InstanceSegmentation, pointwise.Implicit),
    *(pointwise.Dropout, pointwise.Empty, pointwise.Cost, pointwise.Contrastive),
)


@cache
def _rare_sections() -> dict[str, type[Layer]]:
    from . import connected, groupnorm, recurrent, region, resize, solo

    return _by_section(
        *(connected.Connected, connected.Local, connected.Deconvolutional),
        *(
            recurrent.Rnn,
            recurrent.Crnn,
            recurrent.Gru,
            recurrent.Lstm,
            recurrent.ConvLstm,
            recurrent.History,
        ),
        *(region.Region, region.Detection),
        *(groupnorm.GroupNorm, resize.Resize, resize.Coordinates, solo.Solo),
    )


def layer_type(section_name: str) -> type[Layer] | None:
    return COMMON_SECTIONS.get(section_name) or _rare_sections().get(section_name)


def section_names() -> list[str]:
    return [*COMMON_SECTIONS, *_rare_sections()]
