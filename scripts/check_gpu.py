"""Check the torch backend on a device, and time it beside the same network in plain eager PyTorch.

    python scripts/check_gpu.py [--device cuda] [--conformance ../shared/tools/conformance.py --jobs 8]

Both sides go from a NumPy batch to NumPy outputs, with seeded weights, and are timed in turn. Training's
gradients are compared with eager PyTorch's, in float64 on the CPU. The exit status is 1 if a conformance
case fails, or the two sides disagree.
"""

import argparse
import gzip
import json
import multiprocessing
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from benchmark.clock import in_turn
from eager_yolo import EagerYolo

from darknet_py import load_network
from darknet_py.backends.torch.devices import float32_settings
from darknet_py.importers.loading import open_model
from darknet_py.network import find_candidates
from darknet_py.training.trainable import Trainable

TOLERANCES = {"float32": 1e-4, "float16": 5e-2}  # the largest error over the largest value
# Of each array's norm. Rounding moves a few values across leaky's kink, which changes their slopes tenfold:
# on a CPU, that makes an error of 0.04 in yolov3. A gradient that is read in the wrong layout is off by 1.
GRADIENT_TOLERANCE = 0.1
GRADIENT_SIZE, GRADIENT_BATCH = (96, 96), 4
HEADING = "model        size batch  type     ours ms eager ms  ratio  eager TF32  boxes ms    error  eager's"


def check_case(tool, device, case):
    with tempfile.TemporaryDirectory() as folder:
        return runpy.run_path(tool)["check"](case, Path(folder), {"device": device, "threads": 1})


def conformance(tool, device, jobs):
    sets = runpy.run_path(tool)["SETS"]
    cases = [case for path in sets for case in json.loads(gzip.decompress(path.read_bytes()))]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        faults = list(pool.map(partial(check_case, tool, device), cases))
    for case, fault in zip(cases, faults, strict=True):
        if fault:
            print(f"{case['name']}: {fault}")
    print(f"conformance on {device}: {faults.count(None)} of {len(cases)} cases pass")
    return bool(cases) and not any(faults)


@torch.inference_mode()
def run_eager(module, x, tf32=False):
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.conv.fp32_precision = "tf32" if tf32 else "ieee"
    weights = next(module.parameters())
    return [y.float().cpu().numpy() for y in module(torch.from_numpy(x).to(weights.device).to(weights.dtype))]


def race(contenders, seconds):
    """Each one's median time in milliseconds."""
    in_turn(runs := list(contenders.values()), 2)  # to warm up
    return dict(zip(contenders, 1000 * np.median(in_turn(runs, 3, seconds), axis=1), strict=True))


def compare(name, precision, args):
    cfg, options = (
        f"cfg/{name}.cfg",
        {"seed": 0, "dialect": "alexeyab", "size": args.size and (args.size,) * 2},
    )
    network = load_network(cfg, device=args.device, half=precision == "float16", **options)
    eager = EagerYolo(open_model(cfg, **options)).eval().to(args.device, getattr(torch, precision))
    exact = EagerYolo(open_model(cfg, **options)).eval().to(args.device, torch.float64)
    agreed = True
    for batch in args.batches:
        x = np.random.default_rng(batch).random((batch, *network.input_shape), np.float32)
        truth = run_eager(exact, x[-1:])
        contenders = {"ours": partial(network.forward, x), "eager": partial(run_eager, eager, x)}
        errors = [
            np.max([np.abs(y[-1:] - t).max() / np.abs(t).max() for y, t in zip(run(), truth, strict=True)])
            for run in contenders.values()
        ]
        agreed &= errors[0] <= TOLERANCES[precision]
        if precision == "float32":
            contenders["tf32"] = partial(run_eager, eager, x, tf32=True)
        # Seeded weights find objects everywhere. This threshold lets as many through as a photo would.
        thresh = np.sort(find_candidates(network, x[:1], 0)[0].objectness)[-20:][0]
        contenders["boxes"] = partial(find_candidates, network, x, float(thresh))
        ms = race(contenders, args.seconds)
        print(
            f"{name:12}{network.input_shape[2]:5}{batch:6}  {precision}{ms['ours']:9.2f}{ms['eager']:9.2f}"
            f"{ms['eager'] / ms['ours']:7.2f}{ms.get('tf32', np.nan):12.2f}{ms['boxes']:10.2f}"
            f"{errors[0]:9.1e}{errors[1]:9.1e}",
            flush=True,
        )
    return agreed


def exact_gradients(model, x, deltas):
    """By (layer, name), for these deltas at the heads' inputs."""
    eager = EagerYolo(model).double()
    eager.heads = [head.sources[0] for head in model.heads]
    torch.autograd.backward(eager(x.double().contiguous()), [each.double() for each in deltas])
    gradients = {}
    for layer, block in zip(model.layers, eager.blocks, strict=True):
        if layer.type == "convolutional":
            gradients[layer.index, "weights"] = block[0].weight.grad
            gradients[layer.index, "biases"] = block[-2].bias.grad
            if layer.batch_normalize:
                gradients[layer.index, "scales"] = block[1].weight.grad
    return gradients


def check_gradients(name, device):
    """Whether a training pass on the device gets every array's gradient right."""
    model = open_model(f"cfg/{name}.cfg", seed=0, dialect="alexeyab", size=GRADIENT_SIZE)
    generator, (width, height) = torch.Generator().manual_seed(0), GRADIENT_SIZE
    # Channels last, as training's pictures come.
    x = torch.rand(GRADIENT_BATCH, height, width, model.input_shape[0], generator=generator).permute(
        0, 3, 1, 2
    )
    deltas = [torch.randn(GRADIENT_BATCH, *head.input_shape, generator=generator) for head in model.heads]
    network = Trainable(model, device)
    with float32_settings(device, None):
        inputs, _ = zip(*network(x.to(device)), strict=True)
        torch.autograd.backward(inputs, [each.to(device) for each in deltas])
    errors = {}
    for (index, array), exact in exact_gradients(model, x, deltas).items():
        found = network.arrays[model.layers[index]][array].grad.cpu()
        error = ((found - exact).norm() / exact.norm()).nan_to_num(nan=torch.inf)
        errors[f"the {array} of layer {index}"] = error.item()
    worst = max(errors, key=errors.get)
    is_right = errors[worst] <= GRADIENT_TOLERANCE
    verdict = "right" if is_right else "WRONG"
    print(f"gradients of {name} on {device}: {verdict}; the worst error is {errors[worst]:.1e}, in {worst}")
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--conformance", metavar="TOOL", help="the path of conformance.py")
    parser.add_argument("--jobs", type=int, default=1, help="processes for the conformance cases")
    parser.add_argument("--models", nargs="*", default=["yolov3", "yolov4-tiny"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--size", type=int, help="in place of each cfg's width and height")
    parser.add_argument("--seconds", type=float, default=2, help="to spend timing each row")
    args = parser.parse_args()

    on_gpu = args.device.startswith("cuda")
    if on_gpu and not torch.cuda.is_available():
        sys.exit("torch finds no GPU; --device cpu runs the same checks without one")
    print(
        f"torch {torch.__version__} on {torch.cuda.get_device_name(args.device) if on_gpu else args.device}"
    )
    passed = [conformance(args.conformance, args.device, args.jobs)] if args.conformance else []
    passed += [check_gradients(name, torch.device(args.device)) for name in args.models]
    print(HEADING)
    passed += [compare(name, precision, args) for name in args.models for precision in args.precisions]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
