"""One run a thread: in numba's simulator, compiled to PTX, and on a GPU where there is one."""

import importlib.util
import math
from types import SimpleNamespace

import numba
import numpy as np
import plain_sgd
import pytest
from scipy import stats

import sgdcurves as sg
from sgdcurves.engines.cuda import backend, thread_kernel
from sgdcurves.engines.cuda.backend import Rebinding
from sgdcurves.engines.cuda.thread_signals import MEANINGS
from sgdcurves.engines.cuda.threads import ThreadEngine

ON_GPU = {"device": "cuda", "engine": "overlaps"}
COMMITTEE = sg.Committee(2, 2, 8, 0.1)


@numba.njit
def squashed(x):
    return math.tanh(x)


def tracking(u, t, noise, out, context):
    miss = u[0] + context.params.shift * context.cluster + 0.3 * noise - t[0] - context.scalars[0]
    out[0] = squashed(miss) - 0.2 * context.Q[0, 0] * t[0] + 0.1 * context.M[0, 0] * u[0]
    context.scalar_out[0] = miss + context.alpha


def hebb(u, t, noise, out, size=0.5):
    out[0] = size if u[0] > 0 else -size


def whole_arrays(u, t, noise, out):
    out[:] = np.tanh(u - t)


def tracker():
    inputs = sg.Mixture([[1.0], [-2.0]], [0.7, 0.3])
    return sg.Custom(tracking, 1, 1, 6, params={"shift": 2.0}, scalars=[0.5], inputs=inputs)


# Few dimensions and large rates, where a missing term shows.
CASES = {
    "softmax": lambda: (sg.Softmax(3, 7, label_noise=0.2), sg.SGD(3.0)),
    "committee": lambda: (COMMITTEE, sg.SGD(sg.schedules.power(6, 1, 0.5))),
    "options": lambda: (sg.Perceptron(5), sg.SGD(2.0, 2, 0.5, 0.1, average=True)),
    "custom": lambda: (tracker(), sg.SGD(1.0)),
}
MORE_CASES = {
    "three classes": lambda: (sg.Softmax(3, 500), sg.SGD(1.0)),
    "eight units": lambda: (sg.Committee(8, 4, 1000, 1e-3), sg.SGD(1.0)),
    "own activation": lambda: (sg.Committee(2, 1, 8, activation=np.sin), sg.SGD(1.0)),
    "no context": lambda: (sg.Custom(hebb, 1, 1, 6), sg.SGD(1.0, spherical=True)),
}


def agrees_with_explicit_weights(model, sgd, runs, steps, engine="overlaps", wrong=None):
    at = [steps / model.dim]
    found = sg.simulate(model, wrong or sgd, at=at, seeds=runs, device="cuda", engine=engine)
    others = range(runs, runs + max(runs, 600))
    expected = sg.simulate(model, sgd, at=at, seeds=others, engine="weights", skip=False)
    names = {"Q", "M", "theta", "alignment", "residual"} & set(expected)
    return plain_sgd.same_distribution(
        *({n: r[n][:, -1] for n in names} for r in (expected, found))
    )


@pytest.mark.parametrize("case", CASES)
def test_the_simulator_has_the_law_of_sgd(case, simulator, monkeypatch):
    monkeypatch.setattr("sgdcurves.models.softmax.measure.PRECISION", 1.0)
    assert agrees_with_explicit_weights(*CASES[case](), runs=192, steps=8)


def test_that_comparison_fails_at_another_rate(simulator):
    model, sgd = CASES["committee"]()
    assert not agrees_with_explicit_weights(model, sgd, 192, 8, wrong=sg.SGD(1.5 * sgd.lr))


@pytest.mark.parametrize("case", CASES | MORE_CASES)
def test_a_gpus_threads_have_the_law_of_sgd(case, gpu):
    assert agrees_with_explicit_weights(*(CASES | MORE_CASES)[case](), runs=8000, steps=40)


@pytest.mark.parametrize("case", ["softmax", "committee", "options"])
def test_a_gpus_windows_have_the_law_of_sgd(case, gpu):
    assert agrees_with_explicit_weights(*CASES[case](), runs=1000, steps=40, engine="weights")


def test_a_gpus_long_windows_follow_the_theory(gpu):
    model, sgd = sg.Softmax(20, 2000), sg.SGD(1.0)
    runs = sg.simulate(model, sgd, at=[1e4], seeds=2, device="cuda")
    theory = sg.solve(model, sgd, at=[1e4])
    for name in "alignment", "residual":
        assert runs[name].mean().item() == pytest.approx(theory[name].item(), rel=0.03)


def test_the_generator_is_xoshiro128_plus_plus():
    draw = Rebinding(MEANINGS, lambda function: function)(thread_kernel.random_word)
    state = np.array([1, 2, 3, 4], dtype=np.uint32)
    a, b, c, d = state[:, None].copy()
    for _ in range(50):  # with words that overflow by themselves
        assert draw(state) == ((a + d) << 7 | (a + d) >> 25) + a
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 9), (d ^ b) << 11 | (d ^ b) >> 21


@pytest.mark.parametrize("freedom", [1, 2, 5, 10**9])
def test_variates_have_their_laws(freedom):
    bound, state = Rebinding(MEANINGS, lambda f: f), np.array([7, 9, freedom, 5], dtype=np.uint32)
    squares = [bound(thread_kernel._chi_square)(state, freedom) for _ in range(3000)]
    bound(thread_kernel._fill_normal)(state, normals := np.zeros(3001), 3001)
    assert stats.kstest(squares, stats.chi2(freedom).cdf).pvalue > plain_sgd.SIGNIFICANCE
    assert stats.kstest(normals, "norm").pvalue > plain_sgd.SIGNIFICANCE


def test_a_run_depends_on_neither_its_neighbours_nor_its_pauses(simulator):
    sgd = sg.SGD(1.0, average=True)
    whole = sg.simulate(COMMITTEE, sgd, at=[1, 3], seeds=3, **ON_GPU)
    first = sg.simulate(COMMITTEE, sgd, at=[0.5, 2], seeds=[2], keep_state=True, **ON_GPU)
    later = sg.simulate(COMMITTEE, sgd, at=[3], start=first, device="cuda")
    np.testing.assert_allclose(later.Q[0, -1], whole.Q[2, -1], rtol=1e-13)


def test_runs_stop_at_the_step_where_they_cross(simulator):
    same = {"model": sg.Perceptron(8), "sgd": sg.SGD(2.0), "seeds": 2, **ON_GPU}
    every = sg.simulate(at=np.arange(1, 80) / 8, **same)
    stopped = sg.simulate(at=[10], stop=("alignment", 1.2), **same)
    assert list(stopped.stopped_at) == [every.alpha[run > 1.2][0] for run in every.alignment]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the simulator's overflow
def test_a_sweep_is_one_launch_and_apart_from_the_cpus_runs(simulator, monkeypatch, tmp_path):
    launches, launch = [], ThreadEngine._launch
    monkeypatch.setattr(
        ThreadEngine,
        "_launch",
        lambda e, rates, *a: launches.append(len(rates)) or launch(e, rates, *a),
    )
    model = {
        "kind": "committee",
        "students": 2,
        "teachers": 2,
        "dim": 8,
        "activation": "identity",
    }
    run = {"at": [3], "seeds": 3, "engine": "overlaps"}
    spec = {"model": model, "run": run, "grid": {"sgd.lr": [0.5, 1.0, 1e4]}}
    with pytest.warns(UserWarning, match="1 of 3 points failed"):
        cpu, gpu, again = (
            sg.sweep(spec, tmp_path, plot=False, device=device)
            for device in ("cpu", "cuda", "cuda")
        )
    assert launches == [9]
    assert (cpu.engine, gpu.engine) == ("overlaps", "cuda")
    assert (cpu.risk[:2] != gpu.risk[:2]).all()
    alone = sg.simulate(
        sg.Committee(2, 2, 8, activation="identity"), sg.SGD(1.0), device="cuda", **run
    )
    np.testing.assert_allclose(again.risk[1], alone.risk, rtol=1e-12)


@pytest.fixture
def ptx(monkeypatch):
    """In place of each launch, the kernel is compiled for an H100."""
    if importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("the gpu extra is not installed")
    from numba import cuda

    found, h100 = [], SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: h100)

    class Compiling:
        def __init__(self, function):
            self.function = function

        def __getitem__(self, grid):
            return self

        def __call__(self, *arguments):
            found.append(
                cuda.compile_ptx(self.function, tuple(map(numba.typeof, arguments)), cc=(9, 0))[0]
            )
            raise InterruptedError

    def jit(function, **options):
        return cuda.jit(function, **options) if options else Compiling(function)

    monkeypatch.setattr(backend, "numba_cuda", lambda: SimpleNamespace(jit=jit, to_device=np.copy))
    return found


@pytest.mark.parametrize("case", CASES | MORE_CASES)
def test_the_kernel_compiles(case, ptx):
    with pytest.raises(InterruptedError):
        sg.simulate(*(CASES | MORE_CASES)[case](), 1, **ON_GPU)
    assert ".entry" in ptx[0]
    assert ".local" not in ptx[0] or case not in ("three classes", "eight units")


def test_a_rule_that_makes_arrays_is_refused_in_one_line(ptx):
    with pytest.raises(sg.UnsupportedError, match=r"cannot be compiled for a GPU.*loops"):
        sg.simulate(sg.Custom(whole_arrays, 2, 2, 8), sg.SGD(1.0), 1, **ON_GPU)
