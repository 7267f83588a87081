import numpy as np
import pytest
from custom_rules import METRICS, alignment, erf_rule, softmax_rule
from numba.core import event
from plain_sgd import same_distribution

import sgdcurves as sg
from sgdcurves.models.softmax import measure

P = [[1.0, 0.4], [0.4, 1.5]]


@pytest.mark.long
def test_the_softmax_rule_is_the_softmax_model(monkeypatch):
    monkeypatch.setattr(measure, "PRECISION", 1.0)
    question = {"sgd": sg.SGD(2), "at": [20], "seeds": 1500, "threads": 1}
    built_in = sg.simulate(sg.Softmax(3, 8), **question)
    model = sg.Custom(softmax_rule, 3, 3, 8, metrics=METRICS)
    for engine in "overlaps", "weights":
        found = sg.simulate(model, **question, engine=engine)
        assert same_distribution({name: built_in[name] for name in METRICS}, found)
    start = sg.Overlaps(np.eye(3), np.zeros((3, 3)))
    model = sg.Custom(softmax_rule, 3, 3, 500, init=start, metrics=METRICS)
    theory, exact = (sg.solve(one, sg.SGD(1), at=[1, 30]) for one in (model, sg.Softmax(3, 500)))
    for name in METRICS:
        assert theory[name].accuracy < 0.01
        np.testing.assert_allclose(theory[name], exact[name], rtol=0.01)


@pytest.mark.parametrize("options", [{}, {"batch": 2, "weight_decay": 0.01, "average": True}])
def test_the_erf_rule_is_the_committee(options):
    models = sg.Custom(erf_rule, 3, 2, 40, P), sg.Committee(3, 2, 40, 0.1, "erf", P)
    sgd = sg.SGD(2, **options)
    for engine in "overlaps", "weights":  # the same seeds draw the same examples
        own, built_in = (sg.simulate(model, sgd, 10, seeds=3, engine=engine) for model in models)
        np.testing.assert_allclose(own.Q, built_in.Q, atol=1e-7)
    own, built_in = (sg.solve(model, sgd, 10) for model in models)
    for name in "Q", "M":
        np.testing.assert_allclose(own[name], built_in[name], atol=2e-3)


def helper(x):
    return x


def calls_python(u, t, noise, out):
    out[0] = helper(u[0])


def returns(u, t, noise, out):
    return u[0] - t[0]


def reads_too_far(u, t, noise, out):
    out[0] = u[1]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"signal": calls_python}, r"at line \d+ of test_custom.py.*helper.*@numba.njit"),
        ({"signal": returns}, "returns its result; write g in place"),
        ({"signal": reads_too_far}, "IndexError.*1 teacher fields"),
        ({"signal": helper}, "four arguments"),
        ({"signal": erf_rule, "metrics": {"dim": alignment}}, "cannot be called 'dim'"),
        ({"signal": erf_rule, "metrics": {"size": helper}}, r"size must take \(Q, M, P\)"),
    ],
)
def test_what_cannot_run_says_what_to_change(keywords, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.Custom(students=1, teachers=1, dim=10, **keywords)


def scaled_rule(size):
    def rule(u, t, noise, out):
        out[0] = size * (u[0] - t[0])

    return rule


def test_rules_that_differ_in_a_closed_over_number_are_recorded_apart():
    one, same, other = (sg.Custom(scaled_rule(size), 1, 1, 9).settings() for size in (1, 1, 2))
    assert one == same
    assert (one["constants"], other["constants"]) == ({"size": 1.0}, {"size": 2.0})
    assert one["fingerprint"] != other["fingerprint"]


def with_params(u, t, noise, out, context):
    context.scalar_out[0] = context.params.push - context.params.pull


def test_a_change_of_params_compiles_nothing():
    def theta(push):
        model = sg.Custom(with_params, 1, 1, 9, params={"push": push, "pull": 1}, scalars=[0])
        return sg.simulate(model, sg.SGD(1), at=[2], seeds=1).theta.item()

    assert theta(2) == pytest.approx(2)
    with event.install_recorder("numba:compile") as compiles:
        assert theta(5) == pytest.approx(8)
    assert not compiles.buffer


def test_parameters_with_defaults_are_the_users_own():
    def rule(u, t, noise, out, size=0.0):
        out[0] = u[0] + size

    metrics = {"theta": lambda q, m, p, size=7: size, "row": lambda q, m, p: m[0]}
    runs = sg.simulate(sg.Custom(rule, 1, 2, 9, metrics=metrics), sg.SGD(1), at=[2], seeds=1)
    assert runs.theta.item() == 7
    np.testing.assert_array_equal(runs.row, runs.M[:, :, 0])


def test_a_metric_may_read_the_scalars():
    keywords = {"params": {"push": 2, "pull": 1}, "scalars": [0]}
    model = sg.Custom(with_params, 1, 1, 9, metrics={"b": lambda q, m, p, s: 2 * s[0]}, **keywords)
    assert sg.simulate(model, sg.SGD(1), at=[2], seeds=1).b.item() == pytest.approx(4)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sg.Mixture([[1], [2]], [1.5, -0.5]), r"shares\[1\]"),
        (lambda: sg.Mixture([[1], [2]], [1, 1]), "add up to 2"),
        (lambda: sg.Mixture([[1], [2]], [1]), "2 rows but shares has 1"),
        (lambda: sg.Custom(scaled_rule(1), 1, 1, 9, inputs=sg.Mixture([[1, 2]])), "2 columns"),
        (lambda: sg.Custom(scaled_rule(1), 1, 1, 9, scalars=[0]), "fifth argument"),
        (lambda: sg.Custom(with_params, 1, 1, 9, params={"push": 1}, scalars=[0]), "line .*pull"),
        (lambda: sg.Custom(with_params, 1, 1, 9, params={"lambda": 1}), "as an attribute"),
        (lambda: sg.Committee(2, 2, 9, second_layer=[1, 2, 3]), "3 values for 2 hidden units"),
        (lambda: sg.Committee(2, 2, 9, activation=lambda x: open(x)), "activation cannot be"),  # noqa: PTH123, SIM115
        (lambda: sg.Adam(0.1, betas=(0.9, 1)), "betas must be two numbers"),
        (lambda: sg.simulate(sg.Perceptron(9), sg.Adam(1), 1, engine="overlaps"), "engine auto"),
        (lambda: sg.simulate(sg.Perceptron(9), sg.SGD(1), at=range(10**9)), "past the limit"),
        (
            lambda: sg.simulate(sg.Softmax(3, 9, init="zero"), sg.SGD(1, spherical=True), 1),
            "sphere",
        ),
    ],
)
def test_bad_new_settings_get_one_line(build, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        build()
    assert "\n" not in str(refusal.value)


def test_several_seeds_share_one_note_on_their_accuracy():
    def linear(u, t, noise, out):
        out[:] = u - t + noise

    theory = sg.solve(sg.Custom(linear, 1, 1, 100), sg.SGD(0.5), at=[1], seeds=3)
    assert theory.attrs["notes"].count("The averages are numerical") == 1
    assert f"Q {theory.Q.attrs['accuracy']:.1e}" in theory.attrs["notes"]
