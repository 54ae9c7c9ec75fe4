"""How many pictures make an iteration, how many iterations a run, and the learning rate of each."""

import math
import random
from collections.abc import Callable

from ..formats.cfg import Section

Policy = Callable[[int], float]  # from an iteration to its share of `learning_rate`


class Schedule:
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
        self.learning_rate = unsigned(net, "learning_rate", 0.001)
        self.burn_in = net.integer("burn_in", 0, low=0)
        self.power = unsigned(net, "power", 4)
        self._policy = _POLICIES[net.choice("policy", "constant", _POLICIES)](net, self)

    def rate(self, iteration: int) -> float:
        """Iterations count from 1."""
        if iteration < self.burn_in:
            return self.learning_rate * (iteration / self.burn_in) ** self.power
        try:
            return self.learning_rate * self._policy(iteration)
        except OverflowError:
            return math.inf


def unsigned(section: Section, key: str, default: float, below: float = math.inf) -> float:
    if not 0 <= (value := section.number(key, default)) < below:
        bound = "at least 0" if value < 0 else f"below {below:g}"
        raise section.fault(key, f"{key}={value:g} in [{section.name}] must be {bound}")
    return value


def _step(net: Section, _: Schedule) -> Policy:
    step, scale = net.integer("step", 1), unsigned(net, "scale", 1)
    return lambda iteration: scale ** (iteration // step)


def _steps(net: Section, _: Schedule) -> Policy:
    steps, scales = net.integers("steps"), net.numbers("scales")
    if not steps or len(scales) < len(steps):
        raise net.fault(
            "policy", "policy=steps needs a line of `steps`, and one of `scales` with as many numbers"
        )
    # As in C, a step waits for those before it in the list.
    return lambda iteration: math.prod(
        scales[at] for at in range(len(steps)) if max(steps[: at + 1]) <= iteration
    )


def _exp(net: Section, _: Schedule) -> Policy:
    gamma = unsigned(net, "gamma", 1)
    return lambda iteration: gamma**iteration


def _sigmoid(net: Section, _: Schedule) -> Policy:
    gamma, step = net.number("gamma", 1), net.integer("step", 1, low=0)
    return lambda iteration: (1 - math.tanh(gamma * (iteration - step) / 2)) / 2


def _sgdr(net: Section, schedule: Schedule) -> Policy:
    """Half a cosine, again and again, each `sgdr_mult` times as long as the last."""
    first_cycle, growth = net.integer("sgdr_cycle", schedule.max_batches), net.integer("sgdr_mult", 2)
    least = unsigned(net, "learning_rate_min", 1e-5) / (schedule.learning_rate or 1)

    def policy(iteration: int) -> float:
        cycle = first_cycle
        while iteration > cycle:
            iteration, cycle = iteration - cycle, cycle * growth
        return least + (1 - least) * (1 + math.cos(math.pi * iteration / cycle)) / 2

    return policy


_POLICIES: dict[str, Callable[[Section, Schedule], Policy]] = {
    "constant": lambda net, schedule: lambda iteration: 1,
    "step": _step,
    "steps": _steps,
    "exp": _exp,
    "poly": lambda net, schedule: lambda iteration: (1 - iteration / schedule.max_batches) ** schedule.power,
    "random": lambda net, schedule: lambda iteration: random.Random(iteration).random() ** schedule.power,
    "sigmoid": _sigmoid,
    "sgdr": _sgdr,
}
