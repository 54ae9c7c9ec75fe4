"""From a picture to the classes that it most likely shows."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import DarknetError, suggestion
from ..formats.files import PathLike, refuse_to_replace
from ..importers.loading import is_whole
from ..layers.softmax import Softmax
from ..network import Network, load_network, model_of
from ..ops.softmax import path_products
from ..vision.drawing import draw_boxes
from ..vision.pictures import Picture, Source, as_picture, encode, path_of, save_picture
from ..vision.resize import Fit, fit_picture
from .names import Names, class_names
from .pipeline import PictureTask, Prepared, stacked_inputs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classification:
    """Parallel arrays with a row for each of the best classes, the best first.

    An index, slice, mask or list of rows selects another `Classification`: `best[best.confidence > 0.1]`.
    """

    class_id: NDArray[np.intp]
    probabilities: NDArray[np.float32]  # of all the model's classes, by number
    class_names: Sequence[str]
    path: str | None = None
    image: Picture | None = None  # if None, it is read from `path` when needed
    seconds: float = 0.0  # in the network

    @property
    def confidence(self) -> NDArray[np.float32]:
        return self.probabilities[self.class_id]

    @property
    def names(self) -> list[str]:
        """Each row's class name."""
        return [self.class_names[class_id] for class_id in self.class_id.tolist()]

    def __len__(self) -> int:
        return len(self.class_id)

    def __getitem__(self, index: slice | ArrayLike) -> "Classification":
        return dataclasses.replace(self, class_id=np.atleast_1d(self.class_id[index]))  # type: ignore[index]

    def __iter__(self) -> Iterator["Classification"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        rows = [f"{name} {score:.0%}" for name, score in zip(self.names[:8], self.confidence, strict=False)]
        more = [f"and {len(self) - 8} more"] * (len(self) > 8)
        return f"<Classification: {', '.join(rows + more) or 'none'}>"

    def draw(self, font: PathLike | None = None) -> Picture:
        """A BGR copy of the picture, labelled with its best classes. `font` is a TrueType file."""
        source = self.path if self.image is None else self.image
        if source is None:
            raise DarknetError("this classification has neither a picture nor a path to one")
        canvas = as_picture(source).copy()
        whole = np.tile(np.array([0, 0, *canvas.shape[1::-1]], np.float32), (len(self), 1))
        draw_boxes(canvas, whole, self.class_id, self.confidence, self.class_names, font)
        return canvas

    def save(self, path: PathLike, font: PathLike | None = None) -> None:
        """Write what `draw` gives, in the format that the name's suffix asks for."""
        refuse_to_replace(path, self.path)
        save_picture(path, self.draw(font))

    def to_json(self) -> str:
        """One line: the file's name, if it has one, and each row."""
        rows = zip(self.class_id.tolist(), self.names, self.confidence.tolist(), strict=True)
        classes = [{"class_id": at, "name": name, "confidence": round(score, 6)} for at, name, score in rows]
        return json.dumps({**({"filename": self.path} if self.path else {}), "classes": classes})

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows."""
        return encode(self.draw(), ".jpg")


class Classifier(PictureTask[Classification]):
    """Ranks the classes of a network whose last layer has a value for each.

    names  a .names or .data file, or a list; by default they are looked for beside the cfg
    top    how many classes to report
    fit    "letterbox", "cover", "square" or "stretch"; by default as the dialect's `classifier predict`

    Other keywords are those of `load_network`.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names | None = None,
        *,
        top: int = 5,
        fit: Fit | None = None,
        **network_options: Any,
    ) -> None:
        if isinstance(cfg, Network) and (weights is not None or network_options):
            raise TypeError("a network that is already loaded takes no weights or network options")
        if not is_whole(top, 1):
            raise DarknetError(f"top must be a whole number from 1 up, not {top!r}")
        if fit not in (None, *get_args(Fit)):
            raise DarknetError(f"unknown fit '{fit}'; {suggestion(str(fit), get_args(Fit))}")
        self.network = cfg if isinstance(cfg, Network) else load_network(cfg, weights, **network_options)
        model = model_of(self.network)
        last = model.layers[self.network.outputs[-1]]
        segments = model.layers[-1].type == "solo"
        if model.heads or segments or len(model.input_shape) != 3:
            better = "detect" if model.heads else "segment" if segments else "rnn generate"
            raise DarknetError(f"{model.cfg_path} does not classify pictures; try `darknet {better}`")
        self.class_names = class_names(model, last.outputs, names)
        self.top = min(int(top), last.outputs)
        self.fit: Fit = fit or model.dialect.predict_fit
        self._tree = last.tree if isinstance(last, Softmax) else None
        # The classes of a tree that may rank; None for all.
        self._ranked = self._tree.leaves if self._tree and model.dialect.ranks_tree_leaves_only else None

    def _prepare(self, source: Source) -> Prepared:
        channels, height, width = self.network.input_shape
        picture, path = as_picture(source, channels), path_of(source)
        fitted = fit_picture(picture, width, height, self.fit)
        return Prepared(as_picture(source) if channels == 1 and path is None else picture, path, fitted)

    def _infer(self, batch: Sequence[Prepared]) -> list[Classification]:
        started = perf_counter()
        outputs = self.network.forward(stacked_inputs(batch))[-1].reshape(len(batch), -1)
        seconds = (perf_counter() - started) / len(batch)
        if self._tree:
            outputs = path_products(outputs, self._tree.parents)
        if self._ranked is not None:
            outputs = outputs * self._ranked
        if not np.isfinite(outputs).all():
            raise DarknetError(
                f"{model_of(self.network).weights_path} overflows; its training probably diverged"
            )
        return [
            Classification(
                class_id=np.argsort(-probabilities, kind="stable")[: self.top],
                probabilities=probabilities,
                class_names=self.class_names,
                path=item.path,
                image=None if item.picture.shape[2] == 1 else item.picture,
                seconds=seconds,
            )
            for item, probabilities in zip(batch, outputs, strict=True)
        ]
