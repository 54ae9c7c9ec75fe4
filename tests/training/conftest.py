import pytest


@pytest.fixture
def no_chart(monkeypatch):
    """Drawing one takes longer than these runs do."""
    pytest.importorskip("torch")
    monkeypatch.setattr("darknet_py.training.checkpoints.draw_chart", lambda *_: None)
