"""ONNX files in other runtimes. Each runs in its own process, since it picks its instruction set once.

Run as a script, this takes a runtime's name, and pickled pairs of a path and an input on standard input.
"""

import os
import pickle
import subprocess
import sys


def run_in(runtime, cases):
    """For each (path, input): the outputs, and how many convolutions ran on integer kernels.

    OpenVINO is held to AVX2, where its sums of byte products can saturate. ONNX Runtime has no such setting.
    """
    settings = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-I", __file__, runtime],
        input=pickle.dumps([(str(path), x) for path, x in cases]),
        env=os.environ | settings,
        capture_output=True,
    )
    assert not done.returncode, done.stderr.decode()
    return pickle.loads(done.stdout)


def _onnxruntime(path, x):
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, f"{path}.optimized.onnx"
    outputs = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, {"input": x})
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return outputs, sum(node.op_type == "QLinearConv" for node in nodes)


def _openvino(path, x):
    sys.modules["openvino_telemetry"] = None  # or the import reports itself over the network
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    nodes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    kinds = [(node["layerType"].astype(str), node["runtimePrecision"].astype(str)) for node in nodes]
    return list(compiled(x).to_tuple()), kinds.count(("Convolution", "u8"))


if __name__ == "__main__":
    run = {"onnxruntime": _onnxruntime, "openvino": _openvino}[sys.argv[1]]
    pickle.dump([run(*case) for case in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
