import pytest

from tests.runs import Reviewer


@pytest.fixture
def reviewer():
    return Reviewer()


@pytest.fixture
def modelled(open_keel, reviewer):
    """A Keel that reviews with the scripted model."""
    return open_keel(model=reviewer.models)
