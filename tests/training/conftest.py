import pytest
from support.datasets import write_model


@pytest.fixture
def old_model(in_an_empty_folder):
    """old.cfg and old.weights, which `support.datasets.init` starts from."""
    write_model()


@pytest.fixture
def no_chart(monkeypatch):
    """Drawing one takes longer than these runs do."""
    pytest.importorskip("torch")
    monkeypatch.setattr("darknet_py.training.run.draw_chart", lambda *_: None)
