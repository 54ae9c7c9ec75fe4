"""Reading a pickle as plain data. Nothing that the file names is imported, called or changed.

A `pickle.Unpickler` with a restricted `find_class` would still let the file set attributes on whatever
that returns, and hash tuples nested deeply enough to overflow the C stack.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple


class Placeholder(NamedTuple):
    """This stands for a class or a function that the pickle names, or for the result of calling it."""

    name: str


# The pickle may call only these functions of ours. Each key is the dotted name that the pickle uses.
Allowed = Mapping[str, Callable[..., object]]

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_MAX_STEPS = 2_000_000  # a ResNet-152 with its optimizer's state takes under a tenth of this


def read_pickle(file: IO[bytes], allowed: Allowed, persistent: Callable[[Any], object]) -> Any:
    """Read the next pickle in the file. Sets become lists, and a dict keeps only its string keys.

    `persistent` turns the ids of objects that are stored outside the pickle into values.
    Raises ValueError if the pickle is damaged.
    """
    machine = _PickleMachine(allowed, persistent)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if count > _MAX_STEPS:
                raise ValueError(f"it has more than the limit of {_MAX_STEPS} instructions")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, TypeError, OverflowError, MemoryError) as error:
        raise ValueError("its instructions make no sense") from error


class _PickleMachine:
    """The stack machine that runs a pickle's instructions."""

    def __init__(self, allowed: Allowed, persistent: Callable[[Any], object]) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._allowed = allowed
        self._persistent = persistent

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(self._pop_marked()))
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_marked()
                if isinstance(stack[-1], list):
                    stack[-1] += items
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_marked()
                if isinstance(stack[-1], dict):
                    pairs = zip(items[::2], items[1::2], strict=True)
                    stack[-1].update(pair for pair in pairs if isinstance(pair[0], str))
            case "GLOBAL":
                stack.append(Placeholder(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Placeholder(".".join(self._pop(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                known = isinstance(function, Placeholder) and function.name in self._allowed
                stack.append(self._allowed[function.name](*arguments) if known else function)
            case "BINPERSID":
                stack.append(self._persistent(stack.pop()))
            case "BUILD" | "POP":  # an object's state is dropped
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it has the instruction {opcode}, which torch.save does not write")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        return self._pop(len(self.stack) - self._marks.pop())
