import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from support import spots
from support.command_line import darknet
from support.every_layer import (
    DETECTORS,
    FEED_FORWARD,
    RECURRENT,
    WINDOWS,
    assert_close,
    conv,
    inputs,
    write_cfg,
)

from darknet_py import DarknetError, load_network, timing
from darknet_py.network import find_candidates, network_with_temperature

torch = pytest.importorskip("torch")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
both_dialects = pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])


@pytest.fixture(params=["cpu", "replayed", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def device(request, monkeypatch):
    if request.param != "replayed":
        return request.param
    from support.simulated_cuda import replay_on_the_cpu

    replay_on_the_cpu(monkeypatch)
    return "cpu"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


def pair(cfg, device, half=False, **options):
    """The network on a device, and on the reference backend."""
    ours = load_network(cfg, seed=1, device=device, half=half, **options)
    return ours, load_network(cfg, seed=1, backend="reference", **options)


@both_dialects
@pytest.mark.parametrize("name", FEED_FORWARD)
def test_matches_the_reference(tmp_path, device, name, dialect):
    cfg = write_cfg(tmp_path, FEED_FORWARD[name])
    for outputs in (None, range(cfg.read_text().count("[") - 1)):
        ours, reference = pair(cfg, device, dialect=dialect, outputs=outputs)
        for x in (inputs(ours), inputs(ours, seed=1)):
            assert_close(ours.forward(x), reference.forward(x))


@both_dialects
@pytest.mark.parametrize("name", RECURRENT)
def test_each_place_in_the_batch_keeps_its_state_until_reset(tmp_path, device, name, dialect):
    ours, reference = pair(write_cfg(tmp_path, RECURRENT[name]), device, dialect=dialect, outputs=[0, 1, -1])
    for step, count in enumerate([2, 2, 1, 3, 3, None, 2]):
        if count is None:
            ours.reset()
            reference.reset()
        else:
            x = inputs(ours, count, step)
            assert_close(ours.forward(x), reference.forward(x))


@pytest.mark.parametrize("thresh", [0, 0.55, 1])
@pytest.mark.parametrize("name", DETECTORS)
def test_boxes_are_those_of_the_reference_in_its_order(tmp_path, device, name, thresh):
    ours, reference = pair(write_cfg(tmp_path, DETECTORS[name]), device)
    x = inputs(ours)
    for found, expected in zip(
        find_candidates(ours, x, thresh), find_candidates(reference, x, thresh), strict=True
    ):
        assert_close(found, expected)


def test_results_are_the_callers_own(tmp_path, device):
    network = load_network(
        write_cfg(tmp_path, "[dropout] " + conv()), seed=1, device=device, outputs=[0, 1, 1]
    )
    x = inputs(network)
    x.flags.writeable = False
    first = network.forward(x)
    kept = [y.copy() for y in first]
    network.forward(2 * x)
    first[2][:] = 0
    assert not np.shares_memory(first[0], x)
    assert_close(first[:2], kept[:2], tolerance=0)
    assert network.forward(x[:0])[1].shape == (0, 4, 10, 12)


def test_networks_run_from_several_threads(tmp_path, device):
    cfg = write_cfg(tmp_path, FEED_FORWARD["residual"])
    networks = [load_network(cfg, seed=1, device=device) for _ in range(2)]
    batches = [inputs(networks[0], 1 + n % 3, n) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: networks[n % 2].forward(batches[n]), range(12)))
    reference = load_network(cfg, seed=1, backend="reference")
    for outputs, x in zip(found, batches, strict=True):
        assert_close(outputs, reference.forward(x))


@pytest.mark.parametrize("name", ["two-heads", "residual", "maxpool", "norms", "solo-parts", "softmax-tree"])
def test_half_is_close_but_not_float32(tmp_path, device, name):
    ours, reference = pair(write_cfg(tmp_path, FEED_FORWARD[name]), device, half=True)
    x = inputs(ours)
    found, expected = ours.forward(x), reference.forward(x)
    assert found[0].dtype == np.float32
    assert_close(found, expected, tolerance=5e-3)
    assert np.abs(found[0] - expected[0]).max() > 1e-6


def test_overflow_of_float16_is_an_error(tmp_path, device):
    network = load_network(write_cfg(tmp_path, conv()), seed=1, device=device, half=True)
    with pytest.raises(DarknetError, match="overflow float16; leave out -half"):
        network.forward(1e6 * inputs(network))
    cfg, weights = spots.write_model(tmp_path, log_width=1e6)
    with pytest.raises(DarknetError, match="layer 1 are too large for float16"):
        load_network(cfg, weights, device=device, half=True)


def test_float32_ignores_the_programs_precision_settings_and_restores_them(tmp_path, device):
    cfg = write_cfg(tmp_path, conv(64) + conv(64) + conv(64, 3, "groups=2") + "[connected] output=64")
    threads = torch.get_num_threads()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device):
            ours, reference = pair(cfg, device, outputs=[1, 2, 3], threads=1)
            x = inputs(ours, 16)
            found = ours.forward(x)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(found, reference.forward(x))
    assert (torch.get_num_threads(), torch.backends.cudnn.benchmark) == (threads, False)
    assert torch.backends.cudnn.allow_tf32


PRECISIONS = """
import itertools, torch
from contextlib import nullcontext
from darknet_py.backends.torch.devices import float32_settings

backends = torch.backends
used = {
    "cuda": [backends.cudnn.conv, backends.cuda.matmul],
    "cpu": [backends.mkldnn.conv, backends.mkldnn.matmul],
}
torch.autocast = lambda *_, **__: nullcontext()


def responses():
    "What each setting becomes, whatever the program chooses next for those above it."
    seen = []
    for top, middle in itertools.product(["ieee", "tf32", "none"], repeat=2):
        backends.fp32_precision, backends.cudnn.fp32_precision = top, middle
        backends.mkldnn.set_flags(_fp32_precision=middle)
        seen.append([owner.fp32_precision for owner in used["cuda"] + used["cpu"]])
    return seen


for own, top, middle, device in itertools.product([None, "tf32"], ["none", "tf32"], ["none", "tf32"], used):
    for owner in used[device] if own else []:
        owner.fp32_precision = own
    before = responses()
    backends.fp32_precision, backends.cudnn.fp32_precision = top, middle
    backends.mkldnn.set_flags(_fp32_precision=middle)
    chosen = [owner.fp32_precision for owner in (backends, backends.cudnn, backends.mkldnn)]
    with float32_settings(torch.device(device), None):
        assert {owner.fp32_precision for owner in used[device]} == {"ieee"}
    assert [owner.fp32_precision for owner in (backends, backends.cudnn, backends.mkldnn)] == chosen
    assert responses() == before, (own, top, middle, device)
"""


def test_precisions_that_were_inherited_go_on_being_inherited():
    """In a process of its own, since nothing can put cuDNN's default back."""
    subprocess.run([sys.executable, "-c", PRECISIONS], check=True)


def test_windows_never_slide_over_a_slice_of_the_channels(tmp_path, monkeypatch):
    """On MPS, that can give wrong values."""
    half, dense = "[route] layers=0 groups=2 group_id=1 ", {}
    cfg = write_cfg(tmp_path, conv() + half + conv() + half + "[maxpool] size=3 [route] layers=2,4")

    def watch(name, slide):
        def watched(x, **options):
            dense.setdefault(name, []).append(x.is_contiguous(memory_format=torch.channels_last))
            return slide(x, **options)

        monkeypatch.setattr(torch.nn.functional, name, watched)

    for name in ("conv2d", "max_pool2d"):
        watch(name, getattr(torch.nn.functional, name))
    network = load_network(cfg, seed=1, device="cpu")
    network.forward(inputs(network))
    assert dense == {"conv2d": [True, True], "max_pool2d": [True]}


def test_a_first_pass_in_the_callers_inference_mode_leaves_nothing_behind(tmp_path, device):
    ours, reference = pair(write_cfg(tmp_path, "[rnn] output=6"), device)
    x = inputs(ours)
    with torch.inference_mode():
        assert_close(ours.forward(x), reference.forward(x))
    assert_close(ours.forward(x), reference.forward(x))
    assert gc.isenabled()


def test_a_new_temperature_takes_effect(tmp_path, device):
    networks = pair(write_cfg(tmp_path, "[rnn] output=6 [softmax]"), device)
    x = inputs(networks[0])
    for temperature in (1.0, 0.2):
        assert_close(*(network_with_temperature(network, temperature).forward(x) for network in networks))
    assert (
        np.abs(network_with_temperature(networks[0], 0.2).forward(x)[0] - networks[0].forward(x)[0]).max()
        > 0.05
    )


def test_each_layer_is_timed(tmp_path, device):
    network = load_network(write_cfg(tmp_path, conv() + "[maxpool] stride=2" + conv()), seed=1, device=device)
    with timing.record() as root:
        network.forward(inputs(network))
    layers = [(span.layer, span.name) for span in root.walk() if span.layer is not None and span.seconds > 0]
    names = ["convolutional", "maxpool", "convolutional"]
    assert layers == [(index, f"forward_{name}_layer") for index, name in enumerate(names)]
    assert all(span.own_seconds >= 0 for span in root.walk())


def test_windows_of_any_geometry(tmp_path, device):
    @settings(max_examples=150)
    @given(WINDOWS)
    def compare(layer):
        ours, reference = pair(write_cfg(tmp_path, layer), device, dialect="alexeyab")
        x = inputs(ours)
        assert_close(ours.forward(x), reference.forward(x))

    compare()


def test_detect_runs_batches_on_a_device(tmp_path, device):
    cfg, weights = spots.write_model(tmp_path)
    for column in range(3):
        cv2.imwrite(str(tmp_path / f"{column}.png"), spots.picture((column, 1, spots.GREEN)))
    out = tmp_path / "found.json"
    run = darknet("detect", cfg, weights, tmp_path, "-device", device, "-batch", 2, "-out", out)
    assert run.status == 0 and f"device: {device}" in run.err
    found = [thing for frame in json.loads(out.read_text()) for thing in frame["objects"]]
    assert [(thing["name"], thing["relative_coordinates"]["center_x"]) for thing in found] == [
        ("green", (column + 0.5) / 4) for column in range(3)
    ]
    assert [thing["confidence"] for thing in found] == pytest.approx([spots.CONFIDENCE] * 3, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda", "there is no device cuda: torch .* finds no GPU"),
        ("cuda:1", "there is no device cuda:1"),
        ("mps", "there is no device mps"),
        ("gpu", "unknown device 'gpu'; choose from cuda"),
        ("cuda:-1", "unknown device"),
    ],
)
def test_a_missing_device_is_an_error(tmp_path, no_gpu, name, message):
    with pytest.raises(DarknetError, match=message):
        load_network(write_cfg(tmp_path, conv()), seed=1, device=name)


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_past_the_last_is_an_error(tmp_path):
    with pytest.raises(DarknetError, match="there is no device cuda:99; the last is cuda:"):
        load_network(write_cfg(tmp_path, conv()), seed=1, device="cuda:99")


def test_an_old_scripts_gpu_flag_warns_and_carries_on(tmp_path, no_gpu):
    cv2.imwrite(str(tmp_path / "a.png"), spots.picture((0, 0, spots.RED)))
    run = darknet("-i", 0, "detect", *spots.write_model(tmp_path), tmp_path / "a.png", "-out", tmp_path / "b")
    assert run.status == 0 and "red" in run.out and "this runs on the CPU" in run.err


def test_running_out_of_memory_is_an_error_that_the_network_survives(tmp_path, device):
    # At the first batch size the enlarged images would take a petabyte.
    cfg = write_cfg(tmp_path, "[upsample] stride=4000 [avgpool]", "width=1 height=1 channels=1")
    network = load_network(cfg, seed=1, device=device)
    with pytest.raises(
        DarknetError, match=f"device {device}.* too little free memory for a batch of 16000000"
    ):
        network.forward(np.ones((16_000_000, 1, 1, 1), np.float32))
    assert network.forward(np.ones((1, 1, 1, 1), np.float32))[0].item() == pytest.approx(1, abs=1e-3)


def test_without_torch_there_is_no_cuda_and_a_device_names_the_extra(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "import darknet_py.backends.torch as backend; print(backend.has_cuda())\n"
        "from darknet_py import load_network; load_network(sys.argv[1], seed=1, device='cpu')"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, write_cfg(tmp_path, conv())], capture_output=True, text=True
    )
    assert run.stdout == "False\n" and "DarknetError: this needs the 'gpu' extra" in run.stderr
