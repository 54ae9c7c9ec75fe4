"""Why a weights file is not the size that its cfg needs."""

from ..formats.weights import Header, WeightsFile
from .model import Model


def explain_misfit(model: Model, file: WeightsFile, header: Header) -> str:
    needed = header.size + model.stored_bytes
    return f"{file.path} has {file.size} bytes, but {model.cfg_path} needs {needed}"
