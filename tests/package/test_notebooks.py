"""What a notebook shows of our objects."""

import subprocess
import sys

import numpy as np
import xarray as xr

import sgdcurves as sg
from sgdcurves.features.diagnose import Diagnosis
from sgdcurves.planning.result import Candidate, Plan


def test_a_figure_shows_as_a_picture_without_pyplot():
    script = """
import sys, sgdcurves as sg
figure = sg.plot(sg.solve(sg.Perceptron(100), sg.SGD(1.0), until=10), quantities="error")
assert "matplotlib.pyplot" not in sys.modules
assert figure._repr_png_()[1:4] == b"PNG"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_diagnosis_shows_as_sentences():
    shown = Diagnosis("unclear", ("error < loss",), "Train on.")._repr_html_()
    assert shown == "<p>Regime: unclear.</p><p>error &lt; loss</p><p>Train on.</p>"


def test_a_plan_prints_as_a_table():
    plan = Plan(sg.SGD(2.0), 0.25, 0.0, "error", 10, {"constant": Candidate(sg.SGD(1.0), 0.5)})
    assert str(plan).splitlines() == [
        "          error   settings",
        "plan      0.2500  lr = 2",
        "constant  0.5000  lr = 1",
    ]


def test_a_fit_prints_as_a_table():
    step = np.geomspace(1, 1e4, 41)
    lines = str(sg.fit(xr.DataArray(step**-0.5, {"step": step}, name="loss"), 1e6)).splitlines()
    assert lines[0] == "loss: 41 points, up to step 10000. Regime: power law."
    assert lines[5].split()[:4] == ["forecast", "at", "1e+06", "0.001"]
