"""The config that mmdetection saves in a checkpoint: Python source, of which only the literals are read."""

import ast
import warnings
from collections.abc import Iterator
from typing import Any

MAX_CHARACTERS = 1 << 20
# Each link of a chain such as 1+1+1... takes one of these, and a long chain crashes Python 3.10's parser.
_OPERATORS = "+-*/%@&|^<>.(["
_MAX_OPERATORS = 10_000

Config = dict[str, Any]


def parse_config(text: str) -> Config:
    """Return the value of each name that the text assigns to. A value that is not a literal becomes None.

    Raises ValueError if the text is not Python.
    """
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than the limit of {MAX_CHARACTERS} characters")
    if sum(map(text.count, _OPERATORS)) > _MAX_OPERATORS:
        raise ValueError(f"it has more than the limit of {_MAX_OPERATORS} operators and brackets")
    config: Config = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as for the backslashes in Windows paths
            statements = ast.parse(text).body
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    config[name] = _literal_value(value)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error) or "it is nested too deeply") from error
    return config


def _literal_value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(constant):
            return constant
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_literal_value(item) for item in items]
        case ast.Call(ast.Name("dict"), [], keywords):
            return {keyword.arg: _literal_value(keyword.value) for keyword in keywords}
        case ast.Call(ast.Name("dict"), [argument], []):
            return _literal_value(argument)
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {key.value: _literal_value(value) for key, value in pairs if isinstance(key, ast.Constant)}
    return None


def look_up(config: Any, dotted: str) -> Any:
    """Return the value at a path such as "model.backbone.depth", or None."""
    for key in dotted.split("."):
        config = config.get(key) if isinstance(config, dict) else None
    return config


def transforms(pipeline: Any) -> Iterator[Config]:
    """Yield the steps of a data pipeline. Each step is followed by the steps that it wraps."""
    if not isinstance(pipeline, list):
        return
    for step in pipeline:
        if isinstance(step, dict):
            yield step
            yield from transforms(step.get("transforms"))
