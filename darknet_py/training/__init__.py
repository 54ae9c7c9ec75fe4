"""From labelled pictures to a detector's weights.

    initialization  `init`, which writes a folder that is ready to train
    workflow        `train`, which runs the loop over iterations
    calc_anchors    anchors for a cfg that is edited by hand

Importing those three modules does not import torch. Only `processes`, `run`, `trainable` and `trainer` do,
and `train` imports them when it is called.
"""
