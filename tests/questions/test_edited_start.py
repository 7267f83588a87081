"""An edit of a start is honoured or refused, and never passed over."""

import numpy as np
import pytest

import sgdcurves as sg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of the small dim


def biased(u, t, noise, out, context):
    out[0] = context.scalar_out[0] = u[0] + 1.0 - t[0] - context.scalars[0]


def committee():
    return sg.Committee(2, 2, 20, second_layer=[1, -0.5], second_layer_lr=1)


def features():
    x = np.sin(np.arange(1200.0) ** 2).reshape(200, 6)
    return sg.Features(x, x[:, :3].argmax(axis=1))


AVERAGED = sg.SGD(0.5, momentum=0.5, average=True)
CASES = {
    "weights": (committee, AVERAGED, "weights", "weights teacher_weights Q M v state_blocks"),
    "overlaps": (committee, AVERAGED, "overlaps", "Q M v"),
    "softmax": (lambda: sg.Softmax(3, 20), sg.SGD(1), "overlaps", "alignment residual R S Q C"),
    "perceptron": (lambda: sg.Perceptron(20), sg.SGD(1), "weights", "weights alignment residual"),
    "custom": (lambda: sg.Custom(biased, 1, 1, 20, scalars=0.1), sg.SGD(0.5), "overlaps", "theta"),
    "features": (features, sg.SGD(1), "auto", "weights"),
}


def edited(start, name):
    """Only the last seed, and only a little."""
    start = start.copy(deep=True)
    start[name].values[-1] *= 0.99
    return start


@pytest.mark.parametrize("case", CASES)
def test_an_edited_run_is_refused_by_every_question(case, tmp_path):
    make, sgd, engine, names = CASES[case]
    model, later = make(), sg.SGD(0.3)
    start = sg.simulate(model, sgd, at=[1, 2], seeds=2, engine=engine, keep_state=True)

    def sweep(model, sgd, **run):
        return sg.sweep({"model": model, "sgd": sgd, "run": run}, tmp_path, plot=False)

    questions = [sg.simulate] if case == "features" else [sg.simulate, sg.solve, sweep]
    for ask in questions:
        assert ask(model, later, at=[2.1], start=start.sel(seed=[1])).alpha == 2.1
        for name in names.split():
            named = "" if name == "state_blocks" else f"start's {name} "
            with pytest.raises(sg.InputError, match=f"{named}does not match"):
                ask(model, later, at=[2.1], start=edited(start, name))


def test_edited_times_are_refused():
    start = sg.simulate(sg.Perceptron(20), sg.SGD(1), at=[1, 2], seeds=2, keep_state=True)
    with pytest.raises(sg.InputError, match="alpha does not match"):
        sg.simulate(sg.Perceptron(20), sg.SGD(1), 9, start=start.assign_coords(alpha=[0, 1]))


@pytest.mark.parametrize("average", [False, True])
def test_a_start_is_checked_without_the_class_of_its_optimiser(average):
    unlisted = type("Unlisted", (sg.SGD,), {"kind": "unlisted"})
    model, sgd = sg.Perceptron(20), unlisted(0.5, momentum=0.5, average=average)
    start = sg.simulate(model, sgd, at=[2], seeds=2, engine="weights", keep_state=True)
    assert sg.simulate(model, sg.SGD(1), at=[3], start=start).error.notnull().all()
    with pytest.raises(sg.InputError, match="weights does not match"):
        sg.simulate(model, sg.SGD(1), at=[3], start=edited(start, "weights"))


@pytest.mark.parametrize(("name", "factor"), [("Q", 1.1), ("M", 0.9), ("v", 0.5)])
def test_the_theory_honours_an_edit_unless_a_state_was_kept(name, factor):
    model, sgd = committee(), sg.SGD(0.5)
    plain, kept = (sg.solve(model, sgd, at=[2], keep_state=keep) for keep in (False, True))
    later = sg.solve(model, sgd, at=[2, 3], start=plain.assign({name: factor * plain[name]}))
    np.testing.assert_allclose(later[name][0], factor * plain[name][0])
    with pytest.raises(sg.InputError, match=f"{name} does not match"):
        sg.solve(model, sgd, at=[3], start=kept.assign({name: factor * kept[name]}))


@pytest.mark.parametrize(
    ("model", "name"), [(sg.Softmax(3, 20), "Q"), (sg.Committee(2, 2, 20, second_layer=1), "v")]
)
def test_an_edit_that_the_theory_would_not_read_is_refused(model, name):
    start = sg.solve(model, sg.SGD(0.5), at=[2])
    with pytest.raises(sg.InputError, match="does not match"):
        sg.solve(model, sg.SGD(0.5), at=[3], start=start.assign({name: 2 * start[name]}))
