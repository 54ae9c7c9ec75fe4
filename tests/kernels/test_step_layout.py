"""Python's records and C's, held to each other by the compiler."""

import subprocess

import pytest
from support import ROOT

from darknet_py.kernels.steps import STAGES, Function, Kernel, c_fields


def compile_claims(compiler, fields):
    claims = [f"sizeof(struct step) == {8 * len(fields)}", f"KERNEL_COUNT == {len(Kernel)}"]
    for place, (name, code) in enumerate(fields):
        kind = {"q": "int64_t", "d": "double"}[code]
        claims.append(f"offsetof(struct step, {name}) == {8 * place}")
        claims.append(f"_Generic(((struct step *)0)->{name}, {kind}: 1, default: 0)")
    claims += [f"{member.name} == {member.value}" for member in (*Kernel, *Function)]
    claims += [f"{name.upper()} == {at}" for at, name in enumerate([*STAGES, "stage_count"])]
    source = '#include "step.h"\n' + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = [compiler, "-fsyntax-only", f"-I{ROOT}/darknet_py/kernels/src", "-xc", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def test_every_field_and_constant_is_where_c_has_it(tool):
    compiled = compile_claims(tool("gcc"), list(c_fields()))
    assert compiled.returncode == 0, compiled.stderr


@pytest.mark.parametrize(
    "fault", [{"block": ("depth", "q"), "depth": ("block", "q")}, {"groups": ("groups", "d")}]
)
def test_the_compiler_notices_a_field_of_another_place_or_type(tool, fault):
    fields = [fault.get(name, (name, code)) for name, code in c_fields()]
    assert next(iter(fault)) in compile_claims(tool("gcc"), fields).stderr
