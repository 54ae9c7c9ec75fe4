"""From labelled pictures to a detector's weights. Only `trainable`, `learner` and `run` import torch."""
