"""Runs that go on from a result or a checkpoint, and runs that stop at a crossing."""

import _thread
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg
from sgdcurves.engines import driver
from sgdcurves.engines.crossing import Watcher
from sgdcurves.questions import checkpoint, simulate

MIX = {"batch": 2, "momentum": 0.5, "weight_decay": 0.01, "average": True}
DECAY = sg.schedules.warmup(sg.schedules.cosine(2, 40), 3)
TRAINED = sg.Committee(2, 2, 60, noise_variance=0.01, second_layer_lr=0.5)
LEVELS = np.repeat([3, 2, 1, 0.5], [1, 2, 27, 30])
ROWS = np.random.default_rng(0).standard_normal((300, 12))


def features():
    return sg.Features(ROWS, ROWS[:, :3].argmax(axis=1), bias=True)


CASES = {
    "skipping chain": (sg.Softmax(3, 60), sg.SGD(30), "chain"),
    "chain": (TRAINED, sg.SGD(DECAY, **MIX), "chain"),
    "window": (TRAINED, sg.SGD(DECAY, **MIX), "window"),
    "weights": (TRAINED, sg.SGD(DECAY, **MIX), "weights"),
    "shells": (replace(TRAINED, spectrum=LEVELS), sg.SGD(DECAY, **MIX), "shells"),
    "adam": (
        sg.Softmax(3, 20, spectrum=sg.power_spectrum(20, 1)),
        sg.Adam(DECAY, batch=2),
        "weights",
    ),
    "rows": (features(), sg.SGD(DECAY, **MIX), "rows"),
    "rows with adam": (features(), sg.Adam(DECAY), "rows"),
}


@pytest.fixture(params=CASES)
def case(request, monkeypatch):
    model, sgd, form = CASES[request.param]
    choose = simulate.choose_engine
    monkeypatch.setattr(
        simulate,
        "choose_engine",
        lambda name, *rest: choose(form if name == "auto" else name, *rest),
    )
    return model, sgd


def test_a_run_cut_in_two_is_the_whole_run(case, tmp_path):
    whole = sg.simulate(*case, at=[1, 2, 30, 35], seeds=[4, 1, 9], keep_state=True)
    sg.save(sg.simulate(*case, at=[1, 2], seeds=[4, 1, 9], keep_state=True), tmp_path / "first.nc")
    rest = sg.simulate(*case, at=[30, 35], start=sg.load(tmp_path / "first.nc"), keep_state=True)
    xr.testing.assert_equal(rest, whole.sel(alpha=[30, 35]))


def test_an_interrupted_run_resumes_to_the_same_numbers(case, tmp_path, monkeypatch):
    keywords = {"at": [1, 20, 35], "seeds": 3, "keep_state": True}
    whole, calls, resumed = sg.simulate(*case, **keywords), [], []
    monkeypatch.setattr(driver, "_SECONDS_PER_SLICE", 1e-9)
    extended = driver.Trace.extended

    def follow(model, job, log, halt):
        def counted(trace, found):
            calls.append(None)
            log.wants_states = True
            if len(calls) == 4:
                halt[0] = True
                _thread.interrupt_main()
            return extended(trace, found)

        resumed.extend(lane.earlier.state for lane in job.lanes)
        with monkeypatch.context() as patch:
            patch.setattr(driver.Trace, "extended", counted)
            driver.follow(model, job, log, halt)

    monkeypatch.setattr(driver.run_jobs, "__defaults__", (follow, None))
    with pytest.raises(sg.Interrupted):
        sg.simulate(*case, **keywords, threads=1, checkpoint=tmp_path / "kept")
    again = sg.simulate(*case, **keywords, threads=1, checkpoint=tmp_path / "kept")
    xr.testing.assert_equal(again, whole)
    assert any(resumed)


def test_a_checkpoint_of_other_runs_or_a_torn_one_is_refused_and_kept(tmp_path):
    path = tmp_path / "kept"
    sg.simulate(sg.Softmax(3, 60), sg.SGD(1), 1, checkpoint=path)
    with pytest.raises(sg.InputError, match="other settings"):
        sg.simulate(sg.Softmax(3, 60), sg.SGD(2), 1, checkpoint=path)
    path.write_bytes(torn := path.read_bytes()[:-50])
    with pytest.raises(sg.InputError, match="not a whole checkpoint"):
        sg.simulate(sg.Softmax(3, 60), sg.SGD(1), 1, checkpoint=path)
    assert path.read_bytes() == torn


def test_a_checkpoint_tells_two_tables_of_one_shape_apart(tmp_path):
    sg.simulate(features(), sg.SGD(1), 1, checkpoint=tmp_path / "kept")
    other = sg.Features(ROWS**3, ROWS[:, :3].argmax(axis=1), bias=True)
    with pytest.raises(sg.InputError, match="other settings"):
        sg.simulate(other, sg.SGD(1), 1, checkpoint=tmp_path / "kept")


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(tmp_path, monkeypatch):
    def full(*arguments):
        raise sg.InputError("no room")

    monkeypatch.setattr(checkpoint, "write_atomically", full)
    with pytest.warns(UserWarning, match="without its checkpoint"):
        runs = sg.simulate(sg.Softmax(3, 60), sg.SGD(1), 1, checkpoint=tmp_path / "kept")
    assert runs.error.notnull().all()


def test_another_optimiser_takes_over_the_weights(case):
    model, sgd = case
    plain = sg.SGD(1, batch=3)
    first = sg.simulate(model, plain, at=[3], seeds=2, keep_state=True)
    rest = sg.simulate(model, sgd, at=[3, 5], start=first)
    name = next(name for name in ("risk", "alignment", "loss") if name in first)
    np.testing.assert_allclose(rest[name][:, 0], first[name][:, 0], rtol=1e-9)
    assert (rest[name][:, 1] != rest[name][:, 0]).any()


def test_adam_begins_its_count_of_steps_at_a_branch():
    model = sg.Committee(2, 2, 20)
    first = sg.simulate(model, sg.Adam(0.1, (0.5, 0.5)), at=[50], seeds=1, keep_state=True)
    rest = sg.simulate(model, sg.Adam(0.1, eps=0), at=[50.05], start=first, keep_state=True)
    np.testing.assert_allclose(abs(rest.weights - first.weights), 0.1 / np.sqrt(20), rtol=1e-9)


def test_weights_have_the_overlaps_of_the_result():
    model = sg.Committee(3, 2, 20, teacher_overlap=[[1, 0.4], [0.4, 1]])
    for sgd in sg.SGD(1, average=True), sg.Adam(0.3):
        run = sg.simulate(model, sgd, at=[5], seeds=1, engine="weights", keep_state=True).squeeze()
        np.testing.assert_allclose(run.weights.values @ run.weights.values.T / 20, run.Q)
        np.testing.assert_allclose(run.weights.values @ run.teacher_weights.values.T / 20, run.M)


def test_a_stop_is_at_the_very_step_of_the_crossing(case):
    model, sgd = case
    free = sg.simulate(model, sgd, at=[0, 1, 35], seeds=3)
    name = "risk" if "risk" in free else "error"
    value = float(np.sqrt(free[name][:, 1].min() * free[name][:, 2].max()))
    runs = sg.simulate(model, sgd, at=[0, 1, 35], seeds=3, stop=(name, value), keep_state=True)
    assert ((runs.stopped_at > 0) & (runs.stopped_at < 35)).all()
    xr.testing.assert_equal(runs[name], free[name].where(runs.stopped_at >= free.alpha))
    alone = sg.simulate(model, sgd, at=[0, 1, 35], seeds=[2], stop=(name, value))
    assert alone.stopped_at.item() == runs.stopped_at[2]


def steady(u, t, noise, out, context):
    context.scalar_out[0] = 1.0


@pytest.mark.parametrize("engine", ["overlaps", "weights"])
def test_a_known_crossing_is_found_to_the_example(engine):
    model = sg.Custom(steady, 1, 1, 100, scalars=[0.0])
    runs = sg.simulate(model, sg.SGD(1), 1000, seeds=2, engine=engine, stop=("theta", 432.105))
    np.testing.assert_allclose(runs.stopped_at, 432.11)
    early = sg.simulate(model, sg.SGD(1), at=[10], seeds=2, engine=engine, stop=("theta", 1))
    assert early.theta.isnull().all()
    never = sg.simulate(model, sg.SGD(1), 10, seeds=2, engine=engine, stop=("theta", -1))
    assert never.stopped_at.isnull().all()
    assert "0 of 2 runs stopped" in never.attrs["notes"]


def test_breakpoints_are_measured_on_request():
    sgd = sg.SGD(sg.schedules.steps([0, 3.3], [1, 0.1]))
    assert 3.3 not in sg.simulate(TRAINED, sgd, 10, seeds=1).alpha
    assert 3.3 in sg.simulate(TRAINED, sgd, 10, seeds=1, breakpoints=True).alpha


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": sg.Softmax(4, 60)}, "another model: its classes is 3, not 4"),
        ({"model": sg.Perceptron(60)}, "another model"),
        ({"start": lambda first: first[["error", "examples"]]}, "kept no state"),
        ({"start": lambda first: first.mean("seed", keep_attrs=True)}, "averaged or changed"),
        ({"start": lambda first: first.isel(alpha=[0])}, "not all of its last time"),
        ({"start": lambda first: "first.nc"}, "must be a Dataset"),
        (
            {"sgd": sg.Adam(0.1)},
            'each coordinate by itself; run the first part with engine "weights"',
        ),
        ({"until": 2}, "at alpha = 2 already"),
        ({"seeds": 3}, "its own seeds"),
        ({"engine": "weights"}, "its own engine"),
        ({"stop": ("eror", 0.1)}, "not a variable here; use error"),
        ({"stop": "error"}, "a variable and a value"),
    ],
)
def test_a_bad_start_or_stop_is_refused_in_one_line(changes, cause):
    keywords = {"model": sg.Softmax(3, 60), "sgd": sg.SGD(1), "until": 5}
    first = sg.simulate(**keywords | {"until": 2}, seeds=2, keep_state=True)
    keywords |= changes | {"start": changes.get("start", lambda same: same)(first)}
    with pytest.raises(ValueError, match=cause) as refusal:
        sg.simulate(**keywords)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "sgd", "stop"),
    [
        (sg.Softmax(3, 60), sg.SGD(1), ("error", 0.02)),
        (sg.Softmax(3, 60), sg.SGD(30), ("alignment", 60)),
        (TRAINED, sg.SGD(sg.schedules.steps([0, 500], [2, 0.5]), **MIX), ("risk", 0.01)),
        (
            sg.Committee(2, 2, 60, activation="square"),
            sg.SGD(sg.schedules.warmup(3, 500)),
            ("risk", -1),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Diverged")
def test_skimming_finds_what_single_looks_find(model, sgd, stop, monkeypatch):
    def run():
        looks.clear()
        at = [0, 0.001, 1, 30, 700, 1e4]
        return sg.simulate(model, sgd, at=at, seeds=6, stop=stop, keep_state=True, threads=1)

    looks, look = [], Watcher.crossing
    monkeypatch.setattr(Watcher, "crossing", lambda *given: looks.append(0) or look(*given))
    skimmed, few = run(), len(looks)
    monkeypatch.setattr(Watcher, "_skim", lambda *_: None)
    xr.testing.assert_equal(skimmed, run())
    assert skimmed[stop[0]][:, -1].isnull().any()  # some runs stopped, or diverged
    assert few < len(looks)
