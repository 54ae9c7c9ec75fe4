import math

import pytest

from darknet_py import DarknetError
from darknet_py.formats.cfg import parse_cfg
from darknet_py.training.schedule import LearningRateSchedule


def schedule(keys):
    return LearningRateSchedule(
        parse_cfg("[net]\nlearning_rate=2\nmax_batches=100\n" + keys.replace(" ", "\n"), "a.cfg")[0]
    )


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ("", {1: 2, 100: 2}),
        ("burn_in=10", {1: 2e-4, 5: 0.125, 10: 2}),
        ("burn_in=10 power=1", {5: 1}),
        ("policy=steps steps=20,50 scales=.1,5", {19: 2, 20: 0.2, 49: 0.2, 50: 1}),
        ("policy=steps steps=-1,50,20 scales=.5,.1,3", {1: 1, 20: 1, 50: 0.3}),
        ("policy=step step=30 scale=.5", {29: 2, 30: 1, 60: 0.5}),
        ("policy=exp gamma=.5", {1: 1, 3: 0.25}),
        ("policy=poly power=2", {50: 0.5, 100: 0}),
        ("policy=sigmoid gamma=.5 step=40", {40: 1, 42: 2 / (1 + math.e), 100_000: 0}),
        ("policy=sgdr sgdr_cycle=10 learning_rate_min=1", {5: 1.5, 10: 1, 20: 1.5, 30: 1, 50: 1.5}),
        ("policy=sgdr learning_rate_min=0", {50: 1, 100: 0}),
    ],
)
def test_rates(keys, rates):
    assert {iteration: schedule(keys).rate(iteration) for iteration in rates} == pytest.approx(rates)


def test_a_random_rate_is_uniform_to_the_power():
    rates = list(map(schedule("policy=random").rate, range(1, 2001)))
    assert sum(rates) / len(rates) == pytest.approx(2 / 5, rel=0.1)


def test_a_batch_is_whole_subdivisions():
    found = schedule("batch=10 subdivisions=4")
    assert (found.mini_batch, found.batch) == (2, 8)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("policy=stepz", "unknown policy 'stepz'"),
        ("policy=steps steps=1,2 scales=.1", "as many numbers"),
        ("batch=4 subdivisions=8", "subdivisions=8 .* at most 4"),
        ("power=-1", "at least 0"),
    ],
)
def test_faults(keys, message):
    with pytest.raises(DarknetError, match=message):
        schedule(keys)
