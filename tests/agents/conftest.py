        monkeypatch.setattr(escort, "FINISH_SECONDS", 30)


@pytest.fixture
def real_bounds():
    """Asking for this is all that it takes."""
