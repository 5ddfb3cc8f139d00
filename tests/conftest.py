import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from keel_plugin import Keel
from tests.doubles import Clock, WordEmbeddings

settings.register_profile("keel", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("keel")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in ("KEEL_LOCATION", "KEEL_NAMESPACE", "KEEL_MODEL", "KEEL_EMBEDDINGS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def shared_data():
    """Public data sets that are not part of this repository."""
    folder = Path(os.environ.get("KEEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data is absent: set KEEL_TEST_DATA to its folder")
    return folder


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def open_keel(location, clock):
    """Opens a Keel on this test's ledger and clock. Pass `embeddings=None` for the real embedder."""
    opened = []

    def open_one(**options):
        opened.append(Keel(location, **{"clock": clock, "embeddings": WordEmbeddings(), **options}))
        return opened[-1]

    yield open_one
    for keel in opened:
        keel.close()


@pytest.fixture
def keel(open_keel):
    return open_keel()


@pytest.fixture
def cli(location, monkeypatch, capsys):
    """Runs the command in this process, and returns its exit status, output and errors."""
    from keel_plugin.cli.app import run

    monkeypatch.setenv("KEEL_LOCATION", location)

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
