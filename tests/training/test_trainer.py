"""One iteration, against formulas in NumPy and weights that the C program trained."""

from pathlib import Path

import numpy as np
import pytest
from support.command_line import darknet
from support.training import arrays, cfg_text, write_job

from darknet_py import load_network
from darknet_py.export.weights import save_weights
from darknet_py.importers.loading import open_model
from darknet_py.training.start import open_start

torch = pytest.importorskip("torch")

from darknet_py.training.trainable import Trainable  # noqa: E402

pytestmark = pytest.mark.usefixtures("no_chart")

CPU = torch.device("cpu")
NORMED = """[net]\nwidth=5\nheight=4\nchannels=3
[convolutional]\nbatch_normalize=1\nfilters=6\nsize=1\nactivation=leaky\n[yolo]\nclasses=1\n"""


def seeded_start(cfg, dialect="alexeyab"):
    """With batch norm's arrays away from their first values."""

    save_weights(Path("start.weights"), open_model(cfg, seed=3, dialect=dialect), {})
    return open_start(cfg, "start.weights", 0, dialect)


@pytest.mark.parametrize("name", ["v3", "schedule", "giou", "v4-tiny", "v4", "scaled-v4"])
def test_three_iterations_change_the_weights_as_in_c(shared, name):
    folder, cfg = shared / "training", shared / f"training/{name}.cfg"
    Path("a.list").write_text(str(folder / "picture.png"))
    Path("a.data").write_text("train=a.list\nbackup=.")
    assert darknet("detector", "train", "a.data", cfg, folder / "start.weights", "-threads", 1).status == 0
    files = folder / "start.weights", folder / f"{name}_final.weights", f"{name}_final.weights"
    start, theirs, ours = (arrays(file, cfg) for file in files)
    for key in start:
        assert np.abs(ours[key] - theirs[key]).max() <= 2e-3 * np.abs(theirs[key] - start[key]).max() + 5e-7
    assert Path(files[2]).read_bytes()[:20] == files[1].read_bytes()[:20]


def test_batch_norm_follows_its_formulas():
    Path("a.cfg").write_text(NORMED)
    model, rng = seeded_start("a.cfg"), np.random.default_rng(0)
    network, start = Trainable(model, CPU), model.layers[0].read_parameters()
    x, delta = rng.random((2, 3, 4, 5), np.float32), rng.normal(size=(2, 6, 4, 5)).astype(np.float32)
    ((y, _),) = network(torch.tensor(x))
    y.backward(torch.tensor(delta))

    x, delta = (each.transpose(0, 2, 3, 1).reshape(40, -1).astype(float) for each in (x, delta))
    sums = x @ start["weights"][:, :, 0, 0].T
    deviation = np.sqrt(sums.var(axis=0) + 1e-5)
    standard = (sums - sums.mean(axis=0)) / deviation
    shifted = standard * start["scales"] + start["biases"]
    slope = np.where(shifted > 0, 1, 0.1)
    np.testing.assert_allclose(y.detach().permute(0, 2, 3, 1).reshape(40, 6), slope * shifted, atol=1e-5)

    delta *= slope
    at_sums = (delta - delta.mean(0) - standard * (delta * standard).mean(0)) * start["scales"] / deviation
    gradients = {"biases": delta.sum(0), "scales": (delta * standard).sum(0), "weights": at_sums.T @ x}
    for name, gradient in gradients.items():
        np.testing.assert_allclose(network.arrays[model.layers[0]][name].grad.squeeze(), gradient, atol=1e-4)
    for name, value in {"rolling_mean": sums.mean(0), "rolling_variance": sums.var(0, ddof=1)}.items():
        np.testing.assert_allclose(
            network.read(model.layers[0])[name], 0.99 * start[name] + 0.01 * value, 1e-5
        )


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
def test_frozen_it_computes_what_its_dialect_will(dialect):
    """pjreddie's program adds no epsilon to a variance, which matters when that is small."""
    Path("a.cfg").write_text(NORMED)
    model, x = seeded_start("a.cfg", dialect), np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    network = Trainable(model, CPU, frozen=1)
    network.arrays[model.layers[0]]["rolling_variance"][:] = 1e-5
    model.bind(network.read)
    save_weights(Path("a.weights"), model, {})
    (expected,) = load_network(
        "a.cfg", "a.weights", dialect=dialect, outputs=[0], backend="reference"
    ).forward(x)
    np.testing.assert_allclose(network(torch.tensor(x))[0][0], expected, rtol=1e-3)


def changes(**keys):
    """What training adds to each array, and the arrays at the start."""
    command = write_job(**{"max_batches": 1, "decay": 0} | keys)
    seeded_start("job.cfg")
    run = darknet(*command, "start.weights", "-seed", 0, "-clear")
    assert run.status == 0, run.err
    start = arrays("start.weights")
    return {key: array - start[key] for key, array in arrays("backup/job_final.weights").items()}, start


def test_decay_applies_to_weights_alone():
    (plain, start), (decayed, _) = changes(), changes(decay=0.5)
    for key in plain:
        assert plain[key].any()
        np.testing.assert_allclose(
            decayed[key] - plain[key], -0.005 * start[key] if key[1] == "weights" else 0, atol=1e-6
        )


def test_a_layer_may_have_a_rate_of_its_own():
    (plain, _), (slowed, _) = changes(), changes(second="learning_rate=.25")
    np.testing.assert_allclose(slowed[1, "weights"], plain[1, "weights"] / 4, atol=1e-7)
    np.testing.assert_array_equal(slowed[0, "weights"], plain[0, "weights"])


def test_adams_first_step_is_the_rate():
    moved = np.abs(changes(adam=1)[0][2, "weights"])
    assert np.median(moved) == pytest.approx(0.01, rel=1e-3) == moved.max()


@pytest.mark.parametrize(
    ("until", "still", "unlearned"),
    [(1, {0}, {0, 1}), (3, set(), {0, 1}), (2, set(), set())],
)
def test_stopbackward(until, still, unlearned):
    moved, _ = changes(second=f"stopbackward={until}", max_batches=3)
    assert {
        index for index, name in moved if name == "rolling_mean" and not moved[index, name].any()
    } == still
    assert {
        index for index, name in moved if name != "rolling_mean" and not moved[index, name].any()
    } == unlearned


def test_bfloat16_moves_the_weights_the_same_way():
    full = changes()[0][2, "weights"]
    assert (
        darknet(*write_job(max_batches=1, decay=0), "start.weights", "-seed", 0, "-clear", "-half").status
        == 0
    )
    half = arrays("backup/job_final.weights")[2, "weights"] - arrays("start.weights")[2, "weights"]
    assert 0.98 < np.corrcoef(full.ravel(), half.ravel())[0, 1] < 1 - 1e-6


def test_every_size_trains_the_same_tensors():
    Path("a.cfg").write_text(cfg_text())
    model, x = seeded_start("a.cfg"), np.random.default_rng(0).random((1, 3, 40, 64), np.float32)
    network = Trainable(model, CPU, frozen=3)
    ((_, output),) = network(torch.tensor(x))
    (expected,) = load_network("a.cfg", "start.weights", size=(64, 40), backend="reference").forward(x)
    np.testing.assert_allclose(output.detach(), expected, atol=1e-5)
    output.sum().backward()
    assert network.arrays[model.layers[3]]["weights"].grad.any()
