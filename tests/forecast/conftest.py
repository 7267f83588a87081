import pytest


@pytest.fixture
def unseen(monkeypatch):
    """Drawing takes most of a command's time. The figures are kept, and not rendered."""
    figures = []
    monkeypatch.setattr("sgdcurves.style.save_figure", lambda one, _: figures.append(one))
    return figures
