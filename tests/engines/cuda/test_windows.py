"""The PyTorch path, on a CPU, against the plain loop on the same examples."""

import os
import signal
import time

import numpy as np
import plain_sgd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import sgdcurves as sg
from sgdcurves.engines.cuda import backend

torch = pytest.importorskip("torch")
from sgdcurves.engines.cuda import examples, signals, trainer  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_on_cpu")
DIM, SOFTMAX = 16, sg.Softmax(4, 16)
ON_GPU = {"device": "cuda", "engine": "weights", "seeds": 1, "keep_state": True}


@pytest.fixture
def seen(monkeypatch):
    """The inputs and labels that runs have learned from."""
    taken, drop = [], examples.Queue.drop

    def record(queue, count):
        taken.extend(zip(*(part.double().numpy() for part in queue.first(count)), strict=True))
        drop(queue, count)

    monkeypatch.setattr(examples.Queue, "drop", record)
    return taken


def plain_rule(model, teachers):
    """g and h, from the input, the label that the run drew, the fields and v."""

    def softmax(x, label, t, v):
        label, smoothing = int(label[0]), model.label_smoothing
        if model.has_clean_labels:
            assert label == np.argmax(teachers @ x)
        hot = np.eye(len(t))[label]
        if model.criterion == "hinge":
            rival = np.argmax(np.where(hot, -np.inf, t))
            return (hot - np.eye(len(t))[rival]) * (t[label] - t[rival] < 1), 0.0
        output = t if model.criterion == "squared" else special.softmax(t)
        return (1 - smoothing) * hot + smoothing / len(t) - output, 0.0

    def committee(x, label, t, v):
        tanh = np.tanh, lambda x: 1 - np.tanh(x) ** 2
        value, slope = plain_sgd.ACTIVATIONS.get(model.activation, tanh)
        assert label == pytest.approx(value(teachers @ x).mean(), abs=1e-5)
        miss = label - v @ value(t)
        return miss * v * slope(t), miss * value(t) * model.second_layer_lr

    def perceptron(x, label, t, v):
        return plain_sgd.perceptron_signal(teachers @ x, t, None), 0.0

    return {"softmax": softmax, "committee": committee, "perceptron": perceptron}[model.kind]


def plain_run(model, sgd, first, seen):
    """PyTorch's own optimisers, one example at a time."""
    w, teachers = (first[name].values[0] / np.sqrt(DIM) for name in ("weights", "teacher_weights"))
    rule, v = plain_rule(model, teachers), np.full(len(w), 1 / len(w))
    parts = torch.from_numpy(w), torch.from_numpy(v)
    if sgd.kind == "adam":
        optimiser = torch.optim.AdamW(parts, weight_decay=sgd.weight_decay)
    else:
        optimiser = torch.optim.SGD(parts, momentum=sgd.momentum, weight_decay=sgd.weight_decay)
    mean = w.copy()
    for step in range(len(seen) // sgd.batch):
        batch = seen[step * sgd.batch : (step + 1) * sgd.batch]
        found = [(x, *rule(x, label, w @ x, v)) for x, label in batch]
        parts[0].grad = torch.tensor(-sum(np.outer(g, x) for x, g, _ in found) / sgd.batch)
        if getattr(model, "second_layer_lr", 0):
            parts[1].grad = torch.tensor(-sum(h for _, _, h in found) / sgd.batch)
        optimiser.param_groups[0]["lr"] = float(sgd.schedule(step * sgd.batch / DIM)) / DIM
        optimiser.step()
        w /= np.linalg.norm(w, axis=1, keepdims=True) if sgd.spherical else 1
        mean += 4 * (w - mean) / (step + 4)
    return np.sqrt(DIM) * (mean if sgd.average else w)


def miss(model, sgd, seen, until, **keywords):
    """How far the run ends from the plain loop, over how far that has moved."""
    first = sg.simulate(model, sgd, at=[0], **ON_GPU)
    run = sg.simulate(model, sgd, at=[until / 4, until], **ON_GPU, **keywords)
    assert len(seen) == run.examples[-1]
    expected = plain_run(model, sgd, first, seen)
    return np.linalg.norm(run.weights[0] - expected) / np.linalg.norm(expected - first.weights[0])


CASES = {
    "plain": (SOFTMAX, sg.SGD(1.0)),
    "a huge rate": (SOFTMAX, sg.SGD(30.0)),
    "batch and mean": (SOFTMAX, sg.SGD(sg.schedules.cosine(3, 40), batch=3, average=True)),
    "noise": (sg.Softmax(4, DIM, 0.2, 0.5, label_smoothing=0.1), sg.SGD(1.0)),
    "spectrum": (sg.Softmax(3, DIM, spectrum=sg.power_spectrum(DIM, 1)), sg.SGD(1.0)),
    "hinge": (sg.Softmax(4, DIM, criterion="hinge"), sg.SGD(sg.schedules.power(1, 5, 0.5))),
    "squared": (sg.Softmax(4, DIM, criterion="squared"), sg.SGD(0.3)),
    "perceptron": (sg.Perceptron(DIM), sg.SGD(1.0)),
    "second layer": (sg.Committee(3, 2, DIM, second_layer_lr=0.5), sg.SGD(1.0, batch=2)),
    "relu": (sg.Committee(3, 2, DIM, activation="relu"), sg.SGD(0.5, average=True)),
    "tanh": (sg.Committee(3, 2, DIM, activation="tanh"), sg.SGD(0.5)),
    "momentum": (SOFTMAX, sg.SGD(0.5, batch=2, momentum=0.6, weight_decay=0.02, average=True)),
    "sphere": (sg.Committee(3, 2, DIM, second_layer_lr=0.5), sg.SGD(1.0, spherical=True)),
    "Adam": (SOFTMAX, sg.Adam(0.3, weight_decay=0.01, batch=4)),
    "a batch past a chunk": (SOFTMAX, sg.SGD(4.0, batch=320)),
}


@pytest.mark.parametrize("case", CASES)
def test_with_no_tolerance_a_run_is_the_plain_loop(case, seen):
    assert miss(*CASES[case], seen, until=40, tolerance=0) < 1e-7  # the schedules' own precision


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-5])
def test_a_run_is_within_its_tolerance(tolerance, seen, monkeypatch):
    lengths, solve = [], trainer.solve
    monkeypatch.setattr(
        trainer, "solve", lambda w, *a: lengths.append(len(w.sizes)) or solve(w, *a)
    )
    assert 0 < miss(SOFTMAX, sg.SGD(0.3), seen, until=300, tolerance=tolerance) < tolerance
    assert max(lengths) >= 256  # several chunks


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.integers(0, 99))
def test_a_window_of_any_shape_is_the_loop(chunks, steps, batch, seed):
    generator, length = torch.Generator().manual_seed(seed), steps * batch
    x = torch.randn(chunks * length, 5, dtype=torch.float64, generator=generator)
    labels, sizes, w = x[:, :3].argmax(1, keepdim=True), 0.1 * x[:, :1].abs(), x.new_ones(3, 5)
    whole = trainer.Window(x.reshape(chunks, length, 5), labels, sizes, batch)
    found, _ = trainer.solve(whole, signals.classifier(), w, x.new_zeros(0), 0.0)
    for rows in torch.arange(len(x)).split(batch):
        c = sizes[rows] * (torch.eye(3)[labels[rows, 0]] - (x[rows] @ w.T).softmax(1))
        w += c.T @ x[rows]
        assert torch.allclose(found[rows], c, atol=1e-12)


def test_noisy_labels_have_their_chances():
    u, generator = torch.tensor([[0.0, 1.0, 0.5]]).expand(40_000, 3), torch.Generator()
    labels = signals.classifier(noise=0.3, temperature=0.5).label(u, generator.manual_seed(0))
    expected = 0.7 * special.softmax([0, 2, 1]) + 0.1
    assert np.bincount(labels.ravel()) / len(u) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sgd", [sg.SGD(1.0, average=True), sg.Adam(0.1, batch=8)], ids=repr)
def test_features_see_the_rows_that_a_cpu_does(sgd):
    x = np.random.default_rng(0).standard_normal((300, 12))
    model, same = sg.Features(x, x[:, :3].argmax(axis=1)), {"at": [10, 60], "keep_state": True}
    cpu = sg.simulate(model, sgd, seeds=1, skip=False, **same)
    gpu = sg.simulate(model, sgd, seeds=1, device="cuda", tolerance=0, **same)
    np.testing.assert_allclose(gpu.weights, cpu.weights, atol=1e-6)
    np.testing.assert_allclose(gpu.loss, cpu.loss, rtol=1e-5)


def test_windows_fit_the_free_memory_and_the_examples_stay(seen, monkeypatch):
    roomy = sg.simulate(SOFTMAX, sg.SGD(0.1), at=[60], tolerance=0, **ON_GPU)
    lengths, solve = [], trainer.solve
    monkeypatch.setattr(
        trainer, "solve", lambda w, *a: lengths.append(len(w.sizes)) or solve(w, *a)
    )
    monkeypatch.setattr(backend, "free_bytes", lambda device: 100_000)
    tight = sg.simulate(SOFTMAX, sg.SGD(0.1), at=[60], tolerance=0, **ON_GPU)
    assert 10 < max(lengths) < 50
    np.testing.assert_allclose(tight.weights, roomy.weights, atol=1e-10)


def test_a_run_goes_on_to_the_same_numbers(tmp_path):
    sgd = sg.SGD(1.0, average=True)
    whole = sg.simulate(SOFTMAX, sgd, at=[30, 70], **ON_GPU)
    sg.save(sg.simulate(SOFTMAX, sgd, at=[30], **ON_GPU), tmp_path / "first.nc")
    first = sg.load(tmp_path / "first.nc")
    later = sg.simulate(SOFTMAX, sgd, at=[70], start=first, device="cuda", keep_state=True)
    np.testing.assert_array_equal(later.weights, whole.weights)
    with pytest.raises(sg.InputError, match='run on device "cuda"'):
        sg.simulate(SOFTMAX, sgd, at=[70], start=first)


def test_ctrl_c_keeps_the_points_and_a_checkpoint_goes_on(monkeypatch, tmp_path):
    monkeypatch.setattr("sgdcurves.questions.checkpoint._LEAST_SECONDS", 0.0)
    call = {"model": SOFTMAX, "sgd": sg.SGD(1.0), "at": [10, 20, 30], **ON_GPU}
    whole, train, starts = sg.simulate(**call), trainer.Trainer.train, []

    def interrupted(self, rate, stop, in_windows, halt):
        starts.append(self.clock)
        time.sleep(0.3 * (len(starts) < 3))  # so that the checkpoint asks for a state
        if len(starts) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            while not halt[0]:
                time.sleep(0.01)
        return train(self, rate, stop, in_windows, halt)

    monkeypatch.setattr(trainer.Trainer, "train", interrupted)
    with pytest.raises(sg.Interrupted) as caught:
        sg.simulate(**call, checkpoint=tmp_path / "kept")
    np.testing.assert_array_equal(caught.value.result.alignment, whole.alignment[:, :2])
    resumed = sg.simulate(**call, checkpoint=tmp_path / "kept")
    assert starts[3] > 0
    np.testing.assert_array_equal(resumed.weights, whole.weights)


@pytest.mark.parametrize("second_layer", [[0.5, 0.5], [0.5, 1.0]])
def test_equal_students_part_only_if_the_rule_tells_them_apart(second_layer, monkeypatch):
    solve = trainer.solve

    def unevenly_rounded(*arguments):
        changes, rounds = solve(*arguments)
        return None if changes is None else changes * torch.tensor([1, 1 + 1e-7]), rounds

    monkeypatch.setattr(trainer, "solve", unevenly_rounded)
    start = sg.Overlaps(Q=np.ones((2, 2)), M=np.full((2, 2), 0.1))
    model = sg.Committee(2, 2, DIM, init=start, second_layer=second_layer)
    one, other = sg.simulate(model, sg.SGD(1.0), at=[50], **ON_GPU).weights[0].values
    assert (one == other).all() == (second_layer[0] == second_layer[1])


def test_a_run_stops_at_the_step_where_it_crosses():
    model, same = sg.Perceptron(DIM), ON_GPU | {"tolerance": 0}
    every = sg.simulate(model, sg.SGD(1.0), at=np.arange(1, 160) / DIM, **same)
    stopped = sg.simulate(model, sg.SGD(1.0), at=[10], stop=("alignment", 1.0), **same)
    assert stopped.stopped_at.item() == every.alpha[every.alignment[0] > 1][0]


def test_a_run_that_diverges_says_so():
    with pytest.warns(UserWarning, match="Diverged"):
        run = sg.simulate(
            sg.Committee(2, 2, DIM, activation="identity"), sg.SGD(50.0), at=[0, 50], **ON_GPU
        )
    assert np.isnan(run.risk[0, -1])


def test_a_full_gpu_is_one_line(monkeypatch):
    def full(*arguments):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(trainer, "solve", full)
    with pytest.raises(sg.InputError, match="too little free memory"):
        sg.simulate(SOFTMAX, sg.SGD(1.0), 1, **ON_GPU)
