"""The work of `darknet export-layer`: from a model and a picture to a bare-metal test of some layers."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..backends.evaluated import EvaluatedBackend
from ..backends.reference import ReferenceBackend
from ..errors import DarknetError, Size, checked_size
from ..export.baremetal.bundle import check_folder, write_bundle
from ..export.baremetal.layout import IMAGES, BundleLayout, lay_out_tensors
from ..export.baremetal.memory_map import DATA_ADDRESS
from ..export.baremetal.translation import CLayer, LayerGraph, translate_layer
from ..formats.files import PathLike, protect_inputs, protecting_inputs, refuse_to_replace
from ..importers.loading import open_model
from ..layers.base import INPUT
from ..layers.export_graphs import trace_layer
from ..layers.model import Model
from ..ops import Tensor
from ..ops.gemm import Gemm, blas
from ..tasks.inputs import network_input


def open_for_export(
    cfg: PathLike, weights: PathLike | None, *, dialect: str, size: Size | None, force: bool
) -> Model:
    """Open the model at `size` if it can take that, and otherwise at the cfg's own size.

    Only the layers up to the last exported one must take the size, and `export_layers` checks those.
    """
    try:
        return open_model(cfg, weights, dialect=dialect, size=size, force=force)
    except DarknetError:
        if size:
            with suppress(DarknetError):
                return open_model(cfg, weights, dialect=dialect, force=force)
        raise


@protecting_inputs()
def export_layers(
    model: Model,
    indices: Sequence[int],
    picture: PathLike,
    outdir: PathLike,
    *,
    tolerance: float,
    size: Size | None = None,
    letter_box: bool | None = None,
    formats: Collection[str] = (),
    data_address: int = DATA_ADDRESS,
    reference_address: int | None = None,
    gemm: Gemm = blas,
) -> BundleLayout:
    """Write a test of consecutive layers, with the values that they read and write for this picture."""
    folder = Path(outdir)
    protect_inputs(model.cfg_path, model.weights_path, picture)
    for region in IMAGES:
        refuse_to_replace(folder / f"{region}.bin")

    size = checked_size(size)
    tested = model.first(indices[-1] + 1).resized(size) if size else model
    # The last layers say what the model is for, and so how a picture is fitted to it.
    image = network_input(replace(model, input_shape=tested.input_shape), picture, letter_box)

    layout = lay_out_tensors(_translate(tested, indices), data_address, reference_address)
    check_folder(folder)
    needed = [tensor.layer for tensor in layout.feature_maps if tensor.layer != INPUT]
    outputs = {INPUT: image, **_reference_outputs(tested, needed, image, gemm)}
    write_bundle(
        folder,
        layout,
        outputs,
        dialect=tested.dialect.name,
        is_int8=bool(tested.int8_layers),
        tolerance=tolerance,
        formats=formats,
    )
    return layout


def _translate(model: Model, indices: Sequence[int]) -> list[CLayer]:
    task = model.task
    translated = []
    for index in indices:
        layer = model.layers[index]
        inputs, output = trace_layer(model, index)
        graph = LayerGraph(origin=layer, sources=layer.sources, inputs=inputs, output=output)
        translated.append(translate_layer(graph, task, model.ranges))
    return translated


def _reference_outputs(model: Model, indices: list[int], image: Tensor, gemm: Gemm) -> dict[int, Tensor]:
    model.check_memory(indices)
    if model.int8_layers:
        batches = EvaluatedBackend(model, indices).forward(image[None])
    else:
        batches = ReferenceBackend(model, indices, gemm).forward(image[None])
    outputs = {index: batch[0] for index, batch in zip(indices, batches, strict=True)}
    for index in sorted(outputs):
        if not np.isfinite(outputs[index]).all():
            raise DarknetError(
                f"layer {index} overflows on this picture, so it gives nothing to compare; check the weights"
            )
    return outputs
