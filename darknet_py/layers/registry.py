"""Every layer type, by the names that its section goes by."""

from . import connected, normalization, pointwise, pooling, recurrent, region, reshaping, routing
from .base import Layer
from .convolutional import Convolutional
from .groupnorm import GroupNorm
from .resize import Coordinates, Resize
from .softmax import Softmax
from .solo import Solo
from .yolo import GaussianYolo, Yolo

LAYER_TYPES: tuple[type[Layer], ...] = (
    *(Convolutional, connected.Connected, connected.Local, connected.Deconvolutional),
    *(normalization.BatchNorm, normalization.LocalResponseNorm, normalization.L2Norm),
    *(pooling.MaxPool, pooling.AvgPool, pooling.LocalAvgPool),
    *(routing.Route, routing.Shortcut, routing.ScaleChannels, routing.Sam),
    *(reshaping.Upsample, reshaping.Reorg, reshaping.Reorg3d, reshaping.Crop),
    *(pointwise.ActivationLayer, pointwise.Logistic, pointwise.InstanceSegmentation, pointwise.Implicit),
    *(pointwise.Dropout, pointwise.Empty, pointwise.Cost, pointwise.Contrastive),
    *(recurrent.Rnn, recurrent.Crnn, recurrent.Gru, recurrent.Lstm, recurrent.ConvLstm, recurrent.History),
    *(Softmax, Yolo, GaussianYolo, region.Region, region.Detection),
    *(GroupNorm, Resize, Coordinates, Solo),
)

SECTIONS = {name: kind for kind in LAYER_TYPES for name in (kind.type, *kind.aliases)}
