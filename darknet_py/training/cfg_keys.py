"""Reading the cfg keys that only training uses, and warning of those that have no effect here."""

import logging
import math
from collections import defaultdict

from ..formats.cfg import Section
from ..layers.model import Model

log = logging.getLogger(__name__)

# A detector's training reads these keys in C, where a value of 0 turns each of them off. Only classifiers use
# `angle` and `label_smooth_eps` in [net], but many detectors' cfgs set them too.
_UNAPPLIED_IN_NET = """adversarial_lr attention badlabels_rejection_percentage blur contrastive cutmix
    dynamic_minibatch ema_alpha equidistant_point gaussian_noise mixup num_sigmas_reject_badlabels track
    try_fix_nan unsupervised weights_reject_freq angle label_smooth_eps"""
_UNAPPLIED_IN_ANY_LAYER = "burnin_update clip dont_update dontsave onlyforward train_only_bn"
_UNAPPLIED_BY_LAYER_TYPE = {
    "convolutional": "assisted_excitation cbn grad_centr reverse rotate stretch stretch_sway sway",
    "yolo": "embedding_layer map",
    "crop": "angle flip shift",
}


def non_negative(section: Section, key: str, default: float, below: float = math.inf) -> float:
    value = section.number(key, default)
    if not 0 <= value < below:
        bound = "at least 0" if value < 0 else f"below {below:g}"
        raise section.fault(key, f"{key}={value:g} in [{section.name}] must be {bound}")
    return value


def warn_of_unapplied_keys(model: Model) -> None:
    """Warn once for each key, however many layers have it."""
    places = defaultdict(list)
    net = model.sections[0]
    for key in _keys_turned_on(net, _UNAPPLIED_IN_NET):
        places[f"{key} in [net]"].append(net.place(key))
    for layer in model.layers:
        keys = f"{_UNAPPLIED_BY_LAYER_TYPE.get(layer.type, '')} {_UNAPPLIED_IN_ANY_LAYER}"
        for key in _keys_turned_on(layer.section, keys):
            places[f"{key} in [{layer.type}]"].append(layer.section.place(key))
        if layer.type == "dropout":
            places["[dropout]"].append(layer.section.place())
    for setting, (first, *others) in places.items():
        elsewhere = f", here or in {len(others)} more" if others else ""
        log.warning("%s: training does not apply %s%s", first, setting, elsewhere)


def _keys_turned_on(section: Section, keys: str) -> list[str]:
    """Return those of the space-separated `keys` whose value is anything but zeros."""
    return [key for key in keys.split() if section.text(key).strip("0., ")]
