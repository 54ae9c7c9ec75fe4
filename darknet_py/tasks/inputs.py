"""From a file to a network's input, for the commands that look inside a model or calibrate it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import DarknetError
from ..formats.files import PathLike
from ..formats.tensors import TENSOR_SUFFIXES, read_tensor
from ..ops import Tensor
from ..task import HasTask
from ..vision.pictures import as_picture
from ..vision.resize import apply_fitting


def network_input(model: HasTask, path: PathLike, letter_box: bool | None) -> Tensor:
    """Make the input of a model or a network from a picture, as its task says.

    A .npy or raw file is taken as that input itself. `letter_box` replaces only Darknet's own fittings.
    """
    task = model.task
    shape = task.input_shape
    if Path(path).suffix.lower() in TENSOR_SUFFIXES:
        values = read_tensor(Path(path))
        if values.shape not in (shape, (1, *shape), (math.prod(shape),)):
            raise DarknetError(f"{path} has shape {list(values.shape)}, not {list(shape)}")
        return np.array(values, np.float32).reshape(shape)
    if len(shape) != 3:
        raise DarknetError(f"{model.cfg_path} takes a flat vector, not a picture; give it as a .npy file")
    channels, height, width = shape
    fitting = task.fitting
    if letter_box and fitting.align_corners:
        fitting = replace(fitting, method="letterbox")
    return apply_fitting(as_picture(path, channels), fitting, (width, height))
