"""One iteration: the heads' deltas back through the network, and Darknet's update."""

import math
from contextlib import nullcontext

import torch
from torch.nn.parallel import DistributedDataParallel

from ..formats.cfg import Section
from ..layers.model import Model
from .batches import Batch
from .cfg_keys import non_negative
from .heads import yolo_heads
from .processes import Team
from .schedule import Schedule
from .trainable import Trainable
from .yolo_loss import YoloLoss

_HIGHEST_RATE = 1e30  # torch refuses what float32 cannot hold, and this diverges as surely


class Learner:
    def __init__(self, model: Model, schedule: Schedule, team: Team, half: bool) -> None:
        self._schedule, self._team, self._half = schedule, team, half
        for head in yolo_heads(model):
            YoloLoss(head)  # so that a fault in its keys is reported now
        # stopbackward=1 holds for good, and a larger number until that iteration.
        stops = {layer.index: layer.section.integer("stopbackward", 0, low=0) for layer in model.layers}
        self._stops = {index: math.inf if until == 1 else until for index, until in stops.items() if until}
        frozen = max((index for index, until in self._stops.items() if until == math.inf), default=0)
        self.network = Trainable(model, team.device, frozen)
        self._optimizer = _optimizer(self.network, model.sections[0], schedule.batch)
        self._shared = DistributedDataParallel(self.network) if team.size > 1 else None

    def backpropagate(self, batch: Batch) -> float:
        """Find the gradient of this process's share of a batch. Returns the loss of the whole."""
        self._optimizer.zero_grad()
        cost, count, step = 0.0, len(batch.pixels), self._schedule.mini_batch
        for first in range(0, count, step):
            is_last = first + step >= count
            with self._shared.no_sync() if self._shared and not is_last else nullcontext():
                cost += self._pass(Batch(*(part[first : first + step] for part in batch)), count)  # type: ignore
        gradients = [each.grad for each in self.network.parameters() if each.requires_grad]
        is_finite = torch.nn.utils.get_total_norm(gradients).isfinite()
        return self._team.total(cost if is_finite else math.nan) / self._schedule.batch

    def update(self, iteration: int) -> None:
        stop = max((index for index, until in self._stops.items() if iteration <= until), default=-1)
        for group in self._optimizer.param_groups:
            group["lr"] = min(group["share"] * self._schedule.rate(iteration), _HIGHEST_RATE)
            for tensor in group["params"] if group["layer"] <= stop else ():
                tensor.grad.zero_()  # as in C, its weights still decay
        self._optimizer.step()

    def _pass(self, batch: Batch, count: int) -> float:
        """Add the gradient of one subdivision, as its part of the mean over `count` pictures."""
        device, (_, height, width, _) = self._team.device, batch.pixels.shape
        x = torch.from_numpy(batch.pixels).to(device).flip(3).permute(0, 3, 1, 2) / 255
        with torch.autocast(device.type, torch.bfloat16, enabled=self._half):
            inputs, outputs = zip(*(self._shared or self.network)(x), strict=True)
        heads = yolo_heads(self.network.model_at(width, height))
        deltas = [
            YoloLoss(head).deltas(output.detach().cpu().numpy(), batch.truths)
            for head, output in zip(heads, outputs, strict=True)
        ]
        taught = [(x, each.values) for x, each in zip(inputs, deltas, strict=True) if x.requires_grad]
        torch.autograd.backward(
            [x for x, _ in taught], [torch.from_numpy(values).to(x) / -count for x, values in taught]
        )
        return sum(each.cost for each in deltas) / len(deltas)


def _optimizer(network: Trainable, net: Section, batch: int) -> torch.optim.Optimizer:
    """Darknet's two updates are torch's, once the gradient is a mean over the batch and not a sum."""
    is_adam, decay = net.flag("adam"), non_negative(net, "decay", 0.0001)
    groups = [
        {
            "params": [tensor],
            "weight_decay": decay if is_adam or name == "weights" else 0,
            "layer": layer.index,
            "share": non_negative(layer.section, "learning_rate", 1),
        }
        for layer, tensors in network.arrays.items()
        for name, tensor in tensors.items()
        if tensor.requires_grad
    ]
    if not groups:
        raise net.fault(None, "no layer is left to train; move stopbackward=1 to an earlier one")
    if is_adam:
        betas = non_negative(net, "b1", 0.9, below=1), non_negative(net, "b2", 0.999, below=1)
        return torch.optim.Adam(groups, betas=betas, eps=non_negative(net, "eps", 1e-6) / batch)
    return torch.optim.SGD(groups, momentum=non_negative(net, "momentum", 0.9, below=1))
