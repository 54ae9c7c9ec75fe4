"""Two contexts run one plan at once, in a Python whose extension is built with ThreadSanitizer."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT
from support.replay import SOURCE, STRICT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's LD_PRELOAD")

# Every instruction set shares the loops and the thread pool, so the quickest two to compile are enough.
ONLY_PORTABLE = """
#include "program.h"
extern const struct isa isa_portable, isa_portable_int8;
const struct isa *const isas[ISA_COUNT] = {[ISA_PORTABLE_INT8] = &isa_portable_int8, [ISA_PORTABLE] = &isa_portable};
"""  # noqa: E501


@pytest.fixture(scope="module")
def run_sanitized(tool, tmp_path_factory):
    gcc = tool("gcc")
    folder = tmp_path_factory.mktemp("sanitized")
    shutil.copytree(ROOT / "darknet_py", folder / "darknet_py", ignore=shutil.ignore_patterns("*.so", "src"))
    (folder / "isas.c").write_text(ONLY_PORTABLE)
    sources = [
        path for path in SOURCE.glob("*.c") if "portable" in path.name or not path.name.startswith("isa")
    ]
    flags = [*STRICT, "-O1", "-g1", "-fsanitize=thread", "-fPIC", "-shared"]
    headers = ["-isystem", sysconfig.get_path("include")]
    library = folder / "darknet_py/kernels/_native.so"
    subprocess.run([gcc, *flags, *headers, *sources, folder / "isas.c", "-o", library], check=True)

    runtime = subprocess.check_output([gcc, "-print-file-name=libtsan.so"], text=True).strip()
    environment = os.environ | {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("DARKNET_ISA", None)
    # The sanitizer needs its own ranges of addresses, so their randomisation is turned off.
    command = [tool("setarch"), platform.machine(), "-R", "env", f"LD_PRELOAD={runtime}", sys.executable]

    def run(*arguments):
        script = ["-m", "support.two_contexts", *arguments]
        return subprocess.run(
            [*command, *script], env=environment, capture_output=True, text=True, timeout=300
        )

    return run


def test_two_contexts_run_one_plan_with_no_data_race(run_sanitized):
    finished = run_sanitized()
    assert "ThreadSanitizer" not in finished.stderr
    assert (finished.returncode, finished.stdout) == (0, "['portable'] True True\n"), finished.stderr


def test_the_sanitizer_notices_contexts_that_share_an_arena(run_sanitized):
    assert "ThreadSanitizer: data race" in run_sanitized("share-memory").stderr
