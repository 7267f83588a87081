import _thread
import signal
import threading

import numpy as np
import pytest
import xarray as xr

import sgdcurves as sg

MODEL, SGD = sg.Softmax(3, 40), sg.SGD(sg.schedules.power(2, 50, 0.3))


@pytest.mark.parametrize("engine", ["overlaps", "weights"])
def test_a_seed_does_not_depend_on_threads_or_company(engine):
    def run(seeds, threads):
        return sg.simulate(
            MODEL, SGD, at=[1, 50, 4000], seeds=seeds, threads=threads, engine=engine
        )

    crowd = run(11, threads=1)
    xr.testing.assert_identical(run(11, threads=3), crowd)
    xr.testing.assert_identical(run([9, 2], threads=1), crowd.sel(seed=[9, 2]))
    assert len(np.unique(crowd.alignment[:, -1])) == 11


def test_measurements_fall_on_the_nearest_step():
    runs = sg.simulate(MODEL, SGD, at=[0, 0.01, 0.04, 1], seeds=1)
    assert runs.alpha.values.tolist() == [0, 0.01, 0.04, 1]
    assert runs.examples.values.tolist() == [0, 0, 2, 40]


@pytest.mark.parametrize("engine", ["overlaps", "weights"])
def test_a_pulse_of_one_step_is_taken_once(engine):
    sgd = sg.SGD(sg.schedules.steps([0, 7 / 40, 8 / 40], [0, 1, 0]))
    runs = sg.simulate(MODEL, sgd, at=np.arange(12) / 40, seeds=1, engine=engine)
    assert np.flatnonzero(abs(np.diff(runs.residual[0])) > 1e-12).tolist() == [7]


def test_auto_takes_the_cheaper_engine():
    def chosen(classes, dim):
        return sg.simulate(sg.Softmax(classes, dim), SGD, at=[1e-6], seeds=1).engine

    assert [chosen(3, 500), chosen(3, 10**9), chosen(100, 200)] == ["overlaps"] * 2 + ["weights"]


def test_a_thousand_classes_run():
    runs = sg.simulate(sg.Softmax(1000, 1000), sg.SGD(1), at=[0.1], seeds=1)
    theory = sg.solve(sg.Softmax(1000, 1000), sg.SGD(1), at=[0.1])
    assert runs.loss.item() == pytest.approx(theory.loss.item(), rel=0.03)


def test_ctrl_c_raises_with_the_points_reached():
    whole = sg.simulate(MODEL, SGD, at=[1, 10], seeds=2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(2.0, _thread.interrupt_main).start()
    with pytest.raises(sg.Interrupted) as stop:
        sg.simulate(MODEL, SGD, at=[1, 10, 1e9], seeds=2)
    partial = stop.value.result
    assert partial.partial == 1
    xr.testing.assert_equal(partial, whole)
