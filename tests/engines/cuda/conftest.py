"""Stand-ins for a GPU, so that the very code that it would run is tested without one."""

from types import SimpleNamespace

import pytest

import sgdcurves as sg
from sgdcurves.engines.cuda import backend


@pytest.fixture
def torch_on_cpu(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(backend, "torch_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(backend, "free_bytes", lambda device: 10**8)
    monkeypatch.setattr("sgdcurves.engines.cuda.examples.NUMBERS_PER_DRAW", 5000)


@pytest.fixture(scope="session")
def _simulator():
    cuda = pytest.importorskip("numba.cuda.simulator")
    return SimpleNamespace(
        jit=lambda function, device=False, **hints: cuda.jit(function, device=device),
        to_device=lambda array: cuda.to_device(array.copy()),
    )


@pytest.fixture
def simulator(_simulator, monkeypatch):
    monkeypatch.setattr(backend, "numba_cuda", lambda: _simulator)


@pytest.fixture(scope="session")
def gpu():
    try:
        backend.torch_device(), backend.numba_cuda()
    except sg.InputError as error:
        pytest.skip(str(error))
