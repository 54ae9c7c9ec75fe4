"""A YOLO network as one writes it in plain PyTorch: the yardstick of check_gpu.py."""

import torch
from torch import nn

from darknet_py.layers.model import Model

_ACTIVATIONS = {"leaky": lambda: nn.LeakyReLU(0.1, inplace=True), "mish": nn.Mish, "linear": nn.Identity}


def _convolution(layer) -> nn.Module:
    rows, parameters = layer.window.rows, {k: torch.tensor(v) for k, v in layer.parameters.items()}
    shape = layer.input_shape[0], layer.filters, layer.size, rows.stride, rows.before
    modules = [nn.Conv2d(*shape, groups=layer.groups, bias=not layer.batch_normalize)]
    modules[0].weight.data = parameters["weights"]
    if layer.batch_normalize:
        modules.append(norm := nn.BatchNorm2d(layer.filters))
        norm.weight.data = parameters["scales"]
        norm.running_mean, norm.running_var = parameters["rolling_mean"], parameters["rolling_variance"]
    modules[-1].bias.data = parameters["biases"]
    return nn.Sequential(*modules, _ACTIVATIONS[layer.activation]())


def _module(layer) -> nn.Module:
    if layer.type == "convolutional":
        return _convolution(layer)
    if layer.type == "maxpool":
        return nn.MaxPool2d(layer.size, layer.window.strides, layer.window.rows.before)
    return nn.Upsample(scale_factor=layer.stride) if layer.type == "upsample" else nn.Identity()


def _head(layer, x: torch.Tensor) -> torch.Tensor:
    planes = x.view(len(x), len(layer.anchors), layer.entries, -1)
    y = planes.sigmoid()
    y[:, :, 2:4] = planes[:, :, 2:4]
    if layer.scale_x_y != 1:
        y[:, :, :2] = y[:, :, :2] * layer.scale_x_y - (layer.scale_x_y - 1) / 2
    return y.view(x.shape)


class EagerYolo(nn.Module):
    """For a model in the alexeyab dialect, whose batch norm is PyTorch's."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.layers, self.heads = model.layers, model.default_outputs
        self.blocks = nn.ModuleList(map(_module, model.layers))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        outputs = []
        for layer, block in zip(self.layers, self.blocks, strict=True):
            if layer.type == "route":
                parts = [outputs[source] for source in layer.sources]
                if layer.groups > 1:
                    parts = [part.chunk(layer.groups, 1)[layer.group_id] for part in parts]
                x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            elif layer.type == "shortcut":
                x = x + outputs[layer.sources[1]]
            else:
                x = _head(layer, x) if layer.type == "yolo" else block(x)
            outputs.append(x)
        return [outputs[index] for index in self.heads]
