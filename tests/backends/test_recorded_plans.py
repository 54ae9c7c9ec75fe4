"""No change alters a stock model's plan unnoticed. support/recorded_plans.py says how to accept one."""

import pytest
from support.recorded_plans import BUNDLED_MODELS, RECORD, SHARED_MODELS, settings, summary


@pytest.mark.parametrize("name", [*BUNDLED_MODELS, *SHARED_MODELS])
def test_the_plans_are_the_recorded_ones(name, request):
    if name in SHARED_MODELS:
        request.getfixturevalue("shared")
    recorded = [line for line in RECORD.read_text().splitlines() if line.startswith(f"{name} ")]
    assert [summary(name, *setting) for setting in settings()] == recorded
