"""From a file to a network's input, for the commands that look inside a model or calibrate it."""

import math
from pathlib import Path

import numpy as np

from ..errors import DarknetError
from ..formats.files import PathLike
from ..formats.tensors import TENSOR_SUFFIXES, read_tensor
from ..importers.purpose import purpose_of
from ..layers.model import Model
from ..ops import Tensor
from ..vision.pictures import as_picture
from ..vision.resize import fit_picture, normalized, scaled_to_fit


def network_input(model: Model, path: PathLike, letter_box: bool | None) -> Tensor:
    """A picture as the command that the model is for gives it to the network.

    A .npy or raw file is taken as that input itself.
    """
    if Path(path).suffix.lower() in TENSOR_SUFFIXES:
        values, shape = read_tensor(Path(path)), model.input_shape
        if values.shape not in (shape, (1, *shape), (math.prod(shape),)):
            raise DarknetError(f"{path} has shape {list(values.shape)}, not {list(shape)}")
        return np.array(values, np.float32).reshape(shape)
    if len(model.input_shape) != 3:
        raise DarknetError(f"{model.cfg_path} takes a flat vector, not a picture; give it as a .npy file")
    purpose, (channels, height, width) = purpose_of(model), model.input_shape
    if head := purpose.solo:
        picture = as_picture(path)
        scaled = scaled_to_fit(picture, (width, height)) if head.keep_ratio else (width, height)
        return normalized(picture, head, scaled, (width, height))
    return fit_picture(as_picture(path, channels), width, height, "letterbox" if letter_box else purpose.fit)
