"""Imports point down this list and never up, even those inside functions."""

import ast
from importlib.util import resolve_name

from support import ROOT

ROOMS = """cli compat server training quantization evaluation datasets analysis tasks export vision network
    importers backends layers task heads graph ops formats kernels dialects low_precision window liveness
    timing errors addresses""".split()  # noqa: SIM905


def imports():
    """Each module of the package, with each of the package's modules or names that it imports."""
    for path in (ROOT / "darknet_py").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                targets = [f"{base}.{alias.name}" for alias in node.names]
            else:
                targets = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((parts[1:], t.split(".")[1:]) for t in targets if t.startswith("darknet_py."))


def test_imports_point_down():
    pairs = {(module[0], target[0]) for module, target in imports()}
    pairs = {pair for pair in pairs if not any(name.startswith("__") for name in pair)}
    assert {room for pair in pairs for room in pair} == set(ROOMS)
    assert not [(room, target) for room, target in pairs if ROOMS.index(target) < ROOMS.index(room)]


def test_the_planner_torch_and_onnx_read_only_the_graph():
    """The backends themselves take a model, since they decode its heads' boxes."""
    rooms = ("backends", "native"), ("backends", "torch"), ("export", "onnx")
    readers = [(module, target) for module, target in imports() if module[:2] in rooms]
    knowing_layers = {module[2] for module, target in readers if target[0] == "layers"}
    assert knowing_layers == {"__init__", "backend", "metadata"}
