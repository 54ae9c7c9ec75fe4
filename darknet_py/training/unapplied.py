"""The C programs' training keys that have no effect here."""

import logging
from collections import defaultdict

from ..layers.model import Model

log = logging.getLogger(__name__)

# Keys that a detector's training reads in C, and that do nothing there when they are 0.
_NET = """adversarial_lr attention badlabels_rejection_percentage blur contrastive cutmix dynamic_minibatch
    ema_alpha equidistant_point gaussian_noise mixup num_sigmas_reject_badlabels track try_fix_nan
    unsupervised weights_reject_freq"""
_LAYERS = "burnin_update clip dont_update dontsave onlyforward train_only_bn"
_KEYS = {
    "net": f"{_NET} angle label_smooth_eps",  # those two are for classifiers, but are often set in hope
    "convolutional": "assisted_excitation cbn grad_centr reverse rotate stretch stretch_sway sway",
    "yolo": "embedding_layer map",
    "crop": "angle flip shift",
}


def warn_of_unapplied(model: Model) -> None:
    """Once for each key, however many layers have it."""
    places = defaultdict(list)
    for kind, section in [("net", model.sections[0]), *((each.type, each.section) for each in model.layers)]:
        keys = _KEYS[kind] if kind == "net" else f"{_KEYS.get(kind, '')} {_LAYERS}"
        for key in keys.split():
            if section.text(key).strip("0., "):
                places[f"{key} in [{kind}]"].append(section.place(key))
        if kind == "dropout":
            places["[dropout]"].append(section.place())
    for what, (first, *others) in places.items():
        elsewhere = f", here or in {len(others)} more" if others else ""
        log.warning("%s: training does not apply %s%s", first, what, elsewhere)
