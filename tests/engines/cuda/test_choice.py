"""Which engine a GPU gets, and what is said where it cannot be used."""

import sys

import pytest

import sgdcurves as sg
from sgdcurves.engines.choice import Gpu
from sgdcurves.engines.cuda import backend
from sgdcurves.papers import kuehn
from sgdcurves.papers.recipe import Lab
from sgdcurves.questions.simulate import checked_setup

NARROW, SGD = sg.Committee(8, 4, 1000), sg.SGD(1.0)
SWEEP = '[model]\nkind = "perceptron"\ndim = 9\n[sgd]\nlr = 1\n[run]\nuntil = 1\n'


@pytest.fixture
def pretended(monkeypatch):
    monkeypatch.setattr(backend, "torch_device", lambda: None)
    monkeypatch.setattr(backend, "numba_cuda", lambda: None)


@pytest.mark.parametrize(
    ("model", "sgd", "runs", "form"),
    [
        (NARROW, SGD, 16_384, "cuda_threads"),
        (sg.Softmax(3, 10**9), SGD, 1, "cuda_threads"),
        (sg.Softmax(3, 500), SGD, 1, "cuda_weights"),
        (sg.Softmax(100, 200), SGD, 16_384, "cuda_weights"),
        (NARROW, sg.Adam(1.0), 16_384, "cuda_weights"),
    ],
)
def test_many_narrow_runs_get_threads(model, sgd, runs, form, pretended):
    setup = checked_setup(model, sgd, 1e5, None, "auto", True, gpu=Gpu(runs, 1e-3))
    assert (setup.engine.form, setup.learner.skips) == (form, False)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"device": "gpu"}, "one of cpu, cuda"),
        ({"tolerance": 1e-4}, "leave it out"),
        ({"device": "cuda", "tolerance": -1}, "tolerance"),
        ({"device": "cuda", "engine": "overlaps"}, 'holds 1,024 .* "cpu" or engine auto'),
    ],
)
def test_what_a_gpu_lacks_is_refused(keywords, words, pretended):
    with pytest.raises(sg.InputError, match=words):
        sg.simulate(sg.Softmax(100, 200), SGD, 1, **keywords)


@pytest.mark.parametrize(
    "words", ["run softmax", "run committee --engine overlaps", "sweep grid.toml", "reproduce"]
)
def test_without_the_extra_a_command_says_what_to_install(words, command, monkeypatch, tmp_path):
    for module in "torch", "numba_cuda":
        monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "grid.toml").write_text(SWEEP)
    done = command(*words.split(), "--device", "cuda")
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert 'pip install ".[gpu]"' in done.err


def test_without_a_gpu_nothing_falls_back(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    with pytest.raises(sg.InputError, match=r'needs an NVIDIA GPU.*or use device "cpu"'):
        sg.simulate(NARROW, SGD, 1, engine="weights", device="cuda")


@pytest.mark.parametrize(("device", "until"), [("cpu", 1e5), ("cuda", 1e7)])
def test_a_gpu_takes_the_figure_of_many_classes_further(device, until):
    def simulate(jobs):
        raise InterruptedError({(job["until"], job.get("device", "cpu")) for job in jobs.values()})

    with pytest.raises(InterruptedError) as asked:
        kuehn.class_counts(Lab(False, None, simulate, device))
    assert max(asked.value.args[0]) == (until, device)
    assert {own for _, own in asked.value.args[0]} == {device}
