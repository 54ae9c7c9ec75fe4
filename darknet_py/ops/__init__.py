"""The arithmetic of the plain path, on one image at a time."""

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]  # [channels, height, width], or flat
