"""Where pjreddie's and AlexeyAB's programs give different results for the same files."""

from typing import Literal, NamedTuple, TypeVar

from .errors import DarknetError, suggestion

_T = TypeVar("_T")

Fit = Literal["stretch", "letterbox", "cover", "square"]  # see `task.Fitting`


class Dialect(NamedTuple):
    """One C program's choices."""

    name: str

    # Pictures and thresholds
    letter_box: bool  # detectors pad the picture to shape; otherwise they stretch it
    predict_fit: Fit  # `classifier predict`
    valid_fit: Fit  # `classifier valid`
    thresh: float
    detect_thresh: float  # the `detect` shorthand has a default of its own
    valid_thresh: float
    valid_nms: float
    ranks_tree_leaves_only: bool  # `classifier predict` with a softmax tree

    # Maths and file layout
    # Batch norm divides by sqrt(variance + variance_epsilon) + deviation_epsilon.
    variance_epsilon: float
    deviation_epsilon: float
    batchnorm_has_biases: bool  # the [batchnorm] layer
    lstm_gates: str  # file order
    gru_sets: tuple[str, str]  # file order
    rnn_width_key: str
    xnor_border: float
    xnor_has_groups: bool  # otherwise the key is ignored
    shortcut_crops: bool  # adds maps of nearly equal size where they overlap; otherwise that is an error
    region_interleaved: bool  # [row][column][anchor][entry] with raw x and y; otherwise planar
    region_logistic_classes: bool  # when softmax=0
    region_descends_tree: bool  # while above -hier; otherwise the last class above one half
    ops_counts_groups: bool

    def pick(self, *, pjreddie: _T, alexeyab: _T) -> _T:
        """Choose between the two programs' wordings of some printed text."""
        return pjreddie if self.name == "pjreddie" else alexeyab

    def __str__(self) -> str:
        return self.name


PJREDDIE = Dialect(
    name="pjreddie",
    letter_box=True,
    predict_fit="letterbox",
    valid_fit="square",
    thresh=0.5,
    detect_thresh=0.5,
    valid_thresh=0.005,
    valid_nms=0.45,
    ranks_tree_leaves_only=True,
    variance_epsilon=0.0,
    deviation_epsilon=1e-6,
    batchnorm_has_biases=False,
    lstm_gates="ifog",
    gru_sets=("state", "input"),
    rnn_width_key="output",
    xnor_border=0.0,
    xnor_has_groups=True,
    shortcut_crops=True,
    region_interleaved=False,
    region_logistic_classes=True,
    region_descends_tree=True,
    ops_counts_groups=True,
)

ALEXEYAB = Dialect(
    name="alexeyab",
    letter_box=False,
    predict_fit="cover",
    valid_fit="cover",
    thresh=0.25,
    detect_thresh=0.24,
    valid_thresh=0.001,
    valid_nms=0.6,
    ranks_tree_leaves_only=False,
    variance_epsilon=1e-5,
    deviation_epsilon=0.0,
    batchnorm_has_biases=True,
    lstm_gates="figo",
    gru_sets=("input", "state"),
    rnn_width_key="hidden",
    xnor_border=-1.0,
    xnor_has_groups=False,
    shortcut_crops=False,
    region_interleaved=True,
    region_logistic_classes=False,
    region_descends_tree=False,
    ops_counts_groups=False,
)

DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, ALEXEYAB)}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise DarknetError(f"unknown dialect '{name}'; {suggestion(name, [*DIALECTS, 'auto'])}")
    return DIALECTS[name]
