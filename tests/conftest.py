import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of trained models and values recorded from the C programs."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def tool():
    """Look up a system program, or skip."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"needs {name}")

    return find


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("DARKNET_DIALECT", "DARKNET_ISA"):
        monkeypatch.delenv(name, raising=False)


def pytest_sessionfinish(session):
    """CI installs all that the tests need, so there a skip is a failure, unless it wants a GPU."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = [report for report in reporter.stats.get("skipped", []) if "gpu" not in report.keywords]
    if skipped and os.environ.get("DARKNET_FORBID_SKIPS"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
