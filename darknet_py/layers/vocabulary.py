"""The words that the C programs know, used to tell their cfgs apart and to spot misspelt keys."""

from collections.abc import Iterator
from typing import NamedTuple

from ..dialects import ALEXEYAB, PJREDDIE, Dialect
from ..errors import near_miss
from ..formats.cfg import Section
from .registry import layer_type


class _Keys(NamedTuple):
    """Keys, separated by spaces. One that both programs know is listed only if nothing here reads it."""

    both: str = ""
    pjreddie: str = ""
    alexeyab: str = ""


_ANY_LAYER = _Keys(
    "stopbackward onlyforward learning_rate dontload dontloadscales",
    "truth dontsave numload smooth",
    "clip dont_update burnin_update train_only_bn",
)
_YOLO = _Keys(
    "max jitter ignore_thresh truth_thresh random map nms_threshold",  # the last is OpenCV's, for compat
    alexeyab="""beta_nms cls_normalizer counters_per_class delta_normalizer dets_for_show dets_for_track
        embedding_layer focal_loss iou_loss iou_normalizer iou_thresh iou_thresh_kind label_smooth_eps
        max_delta new_coords nms_kind obj_normalizer objectness_smooth resize scale_x_y show_details
        sim_thresh track_ciou_norm track_history_size uc_normalizer""",
)
_LOSS_SCALES = "coord_scale object_scale noobject_scale class_scale rescore jitter random max"
_KEYS = {
    "net": _Keys(
        """adam angle aspect b1 b2 batch burn_in decay eps exposure gamma hue inputs learning_rate max_batches
        max_crop max_epochs min_crop momentum policy power saturation scale scales seen step steps
        subdivisions time_steps""",
        "center clip max_ratio min_ratio notruth random",
        """adversarial_lr attention augment_speed badlabels_rejection_percentage blur contrastive
        contrastive_color contrastive_jit_flip cutmix dynamic_minibatch ema_alpha equidistant_point flip
        gaussian_noise label_smooth_eps learning_rate_min letter_box loss_scale max_chart_loss mixup mosaic
        mosaic_bound num_sigmas_reject_badlabels optimized_memory resize_step seq_scales
        sequential_subdivisions sgdr_cycle sgdr_mult show_receptive_field track try_fix_nan unsupervised
        use_cuda_graph weights_reject_freq workspace_size_limit_mb""",
    ),
    "convolutional": _Keys(
        "dot flipped",
        alexeyab="""angle antialiasing assisted_excitation bin_output cbn coordconv dilation grad_centr
        reverse rotate share_index stream stretch stretch_sway stride_x stride_y sway wait_stream""",
    ),
    "maxpool": _Keys(
        alexeyab="antialiasing maxpool_depth maxpool_zero_nonmax out_channels stride_x stride_y"
    ),
    "route": _Keys(alexeyab="groups group_id stream wait_stream"),
    "shortcut": _Keys(pjreddie="alpha beta", alexeyab="weights_type weights_normalization"),
    "reorg": _Keys("stride reverse", "flatten extra"),
    "crop": _Keys("flip angle saturation exposure shift"),
    "dropout": _Keys("probability", alexeyab="dropblock dropblock_size_rel dropblock_size_abs"),
    "cost": _Keys("type scale ratio", "noobj thresh"),
    "softmax": _Keys("noloss"),
    "implicit": _Keys("mean std"),
    "contrastive": _Keys("classes yolo_layer temperature cls_normalizer max_delta contrastive_neg_max"),
    "rnn": _Keys("hidden", alexeyab="logistic"),
    "gru": _Keys("hidden activation", "tanh"),
    "lstm": _Keys("hidden activation"),
    "crnn": _Keys(
        "", "hidden_filters output_filters", "hidden output size stride dilation pad padding groups xnor"
    ),
    "conv_lstm": _Keys("shortcut time_normalizer"),
    "yolo": _YOLO,
    "gaussian_yolo": _YOLO,
    "region": _Keys(
        f"{_LOSS_SCALES} absolute bias_match log map mask_scale sqrt thresh",
        "background",
        "focal_loss resize",
    ),
    "detection": _Keys(f"{_LOSS_SCALES} forced reorg", alexeyab="resize"),
}
_SECTIONS_OF = {
    PJREDDIE: "deconvolutional iseg l2norm logistic",
    ALEXEYAB: """contrastive conv_lstm empty gaussian_yolo history implicit local_avgpool reorg3d sam
        scale_channels""",
}
_ALEXEYAB_ACTIVATIONS = "gelu hard_mish mish normalize_channels relu6 revleaky silu swish"  # or their starts
# These are the keys that forks and other frameworks use.
_OTHER_SPELLINGS = {
    **dict.fromkeys(("stridew", "stride_w"), "stride_x"),
    **dict.fromkeys(("strideh", "stride_h"), "stride_y"),
}


def _type_of(section: Section) -> str:
    if section.name in ("net", "network"):
        return "net"
    kind = layer_type(section.name)
    return kind.type if kind else section.name


def _keys_of(section: Section) -> _Keys:
    kind = _type_of(section)
    own = _KEYS.get(kind, _Keys())
    return own if kind == "net" else _Keys(*map(" ".join, zip(own, _ANY_LAYER, strict=True)))


def clues(sections: list[Section]) -> dict[Dialect, str]:
    """For each program, the first word in a cfg that it alone knows."""
    found: dict[Dialect, str] = {}
    for section in sections:
        for dialect, word in _exclusive_words(section):
            found.setdefault(dialect, word)
    return found


def _exclusive_words(section: Section) -> Iterator[tuple[Dialect, str]]:
    keys = _keys_of(section)
    for dialect, own_keys in ((PJREDDIE, keys.pjreddie.split()), (ALEXEYAB, keys.alexeyab.split())):
        if _type_of(section) in _SECTIONS_OF[dialect].split():
            yield dialect, f"[{section.name}]"
        yield from ((dialect, f"{key} in [{section.name}]") for key in section.options if key in own_keys)
    activation = section.options.get("activation")
    if activation and activation.value.lower().startswith(tuple(_ALEXEYAB_ACTIVATIONS.split())):
        yield ALEXEYAB, f"activation={activation.value}"


def warn_of_unknown_keys(section: Section, *, all_read: bool = True) -> None:
    """Warn of each key that no layer asked for and that neither C program knows.

    If an error stopped the layer before it read all its options, only likely misspellings are reported.
    """
    unasked = [key for key in section.options if key not in section.asked]
    if not unasked:
        return
    known = section.asked.union(*(keys.split() for keys in _keys_of(section)))
    unknown = [key for key in unasked if key not in known]
    for key in unknown[:20]:
        shown = key[:60]
        if not all_read and not near_miss(shown, section.asked - section.options.keys()):
            continue
        meant = _OTHER_SPELLINGS[key] if _OTHER_SPELLINGS.get(key) in known else near_miss(shown, known)
        advice = f"; did you mean '{meant}'?" if meant else ""
        section.warn(key, f"[{section.name}] has no key '{shown}', so it is ignored{advice}")
