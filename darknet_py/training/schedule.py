"""How many pictures make an iteration, how many iterations a run, and the learning rate of each."""

import math
import random
from collections.abc import Callable

from ..formats.cfg import Section
from .cfg_keys import non_negative

Policy = Callable[[int], float]  # gives the factor on `learning_rate` at an iteration


class LearningRateSchedule:
    def __init__(self, net: Section) -> None:
        if "max_batches" not in net:
            raise net.fault(
                None,
                "[net] has no max_batches, so this cfg is not set up for training; `darknet init` does that",
            )
        self.max_batches = net.integer("max_batches", 0)
        batch = net.integer("batch", 1)
        subdivisions = net.integer("subdivisions", 1, high=batch)
        self.mini_batch = batch // subdivisions  # pictures in one forward pass
        self.batch = self.mini_batch * subdivisions
        self.learning_rate = non_negative(net, "learning_rate", 0.001)
        self.burn_in = net.integer("burn_in", 0, low=0)
        self.power = non_negative(net, "power", 4)
        make_policy = _POLICIES[net.choice("policy", "constant", _POLICIES)]
        self._policy = make_policy(net, self)

    def rate(self, iteration: int) -> float:
        """Iterations count from 1."""
        if iteration < self.burn_in:
            return self.learning_rate * (iteration / self.burn_in) ** self.power
        try:
            return self.learning_rate * self._policy(iteration)
        except OverflowError:
            return math.inf


def _constant(_net: Section, _: LearningRateSchedule) -> Policy:
    return lambda iteration: 1


def _poly(_net: Section, schedule: LearningRateSchedule) -> Policy:
    return lambda iteration: (1 - iteration / schedule.max_batches) ** schedule.power


def _random(_net: Section, schedule: LearningRateSchedule) -> Policy:
    return lambda iteration: random.Random(iteration).random() ** schedule.power


def _step(net: Section, _: LearningRateSchedule) -> Policy:
    step = net.integer("step", 1)
    scale = non_negative(net, "scale", 1)
    return lambda iteration: scale ** (iteration // step)


def _steps(net: Section, _: LearningRateSchedule) -> Policy:
    steps = net.integers("steps")
    scales = net.numbers("scales")
    if not steps or len(scales) < len(steps):
        raise net.fault(
            "policy", "policy=steps needs a line of `steps`, and one of `scales` with as many numbers"
        )
    # As in C, a step applies only once the steps before it in the list have been reached.
    return lambda iteration: math.prod(
        scales[index] for index in range(len(steps)) if max(steps[: index + 1]) <= iteration
    )


def _exp(net: Section, _: LearningRateSchedule) -> Policy:
    gamma = non_negative(net, "gamma", 1)
    return lambda iteration: gamma**iteration


def _sigmoid(net: Section, _: LearningRateSchedule) -> Policy:
    gamma = net.number("gamma", 1)
    step = net.integer("step", 1, low=0)
    return lambda iteration: (1 - math.tanh(gamma * (iteration - step) / 2)) / 2


def _sgdr(net: Section, schedule: LearningRateSchedule) -> Policy:
    """The rate falls along half a cosine and restarts. Each cycle is `sgdr_mult` times the one before."""
    first_cycle = net.integer("sgdr_cycle", schedule.max_batches)
    growth = net.integer("sgdr_mult", 2)
    minimum = non_negative(net, "learning_rate_min", 1e-5) / (schedule.learning_rate or 1)

    def policy(iteration: int) -> float:
        cycle = first_cycle
        while iteration > cycle:
            iteration -= cycle
            cycle *= growth
        return minimum + (1 - minimum) * (1 + math.cos(math.pi * iteration / cycle)) / 2

    return policy


_POLICIES: dict[str, Callable[[Section, LearningRateSchedule], Policy]] = {
    "constant": _constant,
    "step": _step,
    "steps": _steps,
    "exp": _exp,
    "poly": _poly,
    "random": _random,
    "sigmoid": _sigmoid,
    "sgdr": _sgdr,
}
