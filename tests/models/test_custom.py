import math

import numpy as np
import pytest
from plain_sgd import same_distribution

import sgdcurves as sg
from sgdcurves.models.softmax import measure

P = [[1.0, 0.4], [0.4, 1.5]]


def softmax_rule(u, t, noise, out):
    p = np.exp(t - t.max())
    out[:] = -p / p.sum()
    out[u.argmax()] += 1


def erf_rule(u, t, noise, out):
    miss = math.sqrt(0.1) * noise
    for field in u:
        miss += math.erf(field / math.sqrt(2)) / u.size
    for field in t:
        miss -= math.erf(field / math.sqrt(2)) / t.size
    for j in range(t.size):
        out[j] = miss * math.sqrt(2 / math.pi) * math.exp(-(t[j] ** 2) / 2) / t.size


def alignment(q, m, p):
    return (np.trace(m) - m.mean() * len(m)) / (len(m) - 1)


def residual(q, m, p):
    return alignment(q, q, p) - alignment(q, m, p) ** 2


METRICS = {"alignment": alignment, "residual": residual}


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
        ({"signal": calls_python}, r"at line \d+: .*helper.*@numba.njit"),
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
