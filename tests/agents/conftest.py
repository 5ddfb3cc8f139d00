import pytest

from keel_plugin.agents import patience
from tests.agents.cast import KINDS


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture(autouse=True)
def _time_enough(request, monkeypatch):
    """A busy machine must not pass for a fault. Tests of faults keep the real bounds."""
    if not getattr(request.module, "REAL_BOUNDS", False):
        monkeypatch.setattr(patience, "RECALL_SECONDS", 30)
