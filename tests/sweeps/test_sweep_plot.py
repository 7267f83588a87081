import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.sweeps.plot import plot_sweep

BASE = {"model": {"kind": "perceptron", "dim": 30}, "sgd": {"lr": 1}, "run": {"at": [1, 5]}}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_few_points_are_labelled_and_share_colours_with_their_theory(sweep):
    result = sweep(BASE | {"grid": {"sgd.lr": [0.5, 2]}})
    theory = sg.solve(sg.Perceptron(30), sg.SGD(2), at=[1, 5])
    figure = plot_sweep(result, theory, quantities="error")
    assert legend(figure)[2:] == ["lr = 0.5", "lr = 2"]
    slow, fast, solved = figure.axes[0].lines
    assert slow.get_color() != fast.get_color() == solved.get_color()
    np.testing.assert_allclose(fast.get_ydata(), result.error.sel(lr=2).mean("seed"))


def test_settings_of_the_run_label_points_too(sweep):
    result = sweep(BASE | {"grid": {"run.engine": ["weights", "overlaps"]}})
    assert legend(plot_sweep(result))[1:] == ["engine = weights", "engine = overlaps"]


def test_many_points_get_a_colour_bar_and_panels(sweep):
    result = sweep(BASE | {"grid": {"sgd.lr": np.geomspace(0.1, 3, 5), "model.dim": [30, 60]}})
    small, large, bar = plot_sweep(result).axes
    assert (small.get_title(), large.get_title()) == ("dim = 30", "dim = 60")
    assert bar.get_ylabel() == "lr"
    drawn = np.array(large.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(drawn, result.error.sel(dim=60).mean("seed"))
    assert len(legend(plot_sweep(result.sel(dim=60)))) == 1 + 5
    with pytest.raises(sg.InputError, match="cannot draw"):
        plot_sweep(result, quantities="eror")


@pytest.mark.filterwarnings("ignore:.*points failed")
@pytest.mark.parametrize("count", [2, 9])
def test_diverged_points_do_not_flatten_the_rest(sweep, count):
    model = {"kind": "committee", "students": 2, "teachers": 2, "dim": 20, "activation": "square"}
    grid = {"sgd.lr": [50, *np.geomspace(0.001, 0.01, count)]}
    figure = plot_sweep(sweep({"model": model, "run": {"until": 5, "seeds": 2}, "grid": grid}))
    assert figure.axes[0].get_ylim()[1] < 100
    assert "failed points left out: 1" in " ".join(figure.get_suptitle().split())
