import math

import pytest

import sgdcurves as sg

MODEL, SGD = sg.Softmax(3, 500), sg.SGD(1)

CASES = {
    "lr must be zero or positive, not -1": lambda: sg.SGD(-1),
    "lr must be a finite number, not nan": lambda: sg.SGD(math.nan),
    "lr must be a finite number, not inf": lambda: sg.SGD(math.inf),
    "lr must be a number": lambda: sg.SGD("1"),
    "use schedules.table": lambda: sg.SGD(lambda alpha: 1),
    "momentum must be below 1": lambda: sg.SGD(1, momentum=1),
    "momentum must be zero or positive": lambda: sg.SGD(1, momentum=-0.1),
    "batch must be a whole number": lambda: sg.SGD(1, batch=1.5),
    "classes must be at least 2": lambda: sg.Softmax(1, 10),
    "classes is 1001, past the limit": lambda: sg.Softmax(1001, 2000),
    "classes must be a whole number, not 2.7": lambda: sg.Softmax(2.7, 10),
    "dim must be a whole number, not inf": lambda: sg.Softmax(3, math.inf),
    r"dim \(2\) must be at least classes \(3\)": lambda: sg.Softmax(3, 2),
    "label_noise is a probability": lambda: sg.Softmax(3, 9, label_noise=1.1),
    "label_noise must be zero or positive": lambda: sg.Softmax(3, 9, label_noise=-0.1),
    "spectrum has 2 values, but dim is 9": lambda: sg.Softmax(3, 9, spectrum=[1, 1]),
    r"spectrum\[1\] must be zero or positive": lambda: sg.Softmax(2, 2, spectrum=[1, -1]),
    "spectrum needs at least 2 variances": lambda: sg.Softmax(2, 2, spectrum=[1, 0]),
    "teacher_temperature is 11, past the limit": lambda: sg.Softmax(3, 9, 0, 11),
    "terms must be one of": lambda: sg.solve(MODEL, SGD, 1, terms="some"),
    "objective must be one of": lambda: sg.plan(MODEL, 10, "risk"),
    "give either until": lambda: sg.solve(MODEL, SGD),
    "until must be positive": lambda: sg.solve(MODEL, SGD, 0),
    "at must increase": lambda: sg.solve(MODEL, SGD, at=[2, 1]),
    "sgd must be an SGD": lambda: sg.solve(MODEL, 1.0, 10),
    "model must be one of": lambda: sg.solve(SGD, MODEL, 10),
    "seeds must be a whole number": lambda: sg.simulate(MODEL, SGD, 1, seeds=2.5),
    "seed 3 is listed 2 times": lambda: sg.simulate(MODEL, SGD, 1, seeds=[3, 3]),
    "threads must be at least 1": lambda: sg.simulate(MODEL, SGD, 1, threads=0),
    "engine must be one of": lambda: sg.simulate(MODEL, SGD, 1, engine="chain"),
    "dim of at least 5": lambda: sg.simulate(sg.Softmax(3, 4), SGD, 1, engine="overlaps"),
    "steps, past the limit": lambda: sg.simulate(MODEL, SGD, 1e13),
    "memory, past the limit": lambda: sg.simulate(sg.Softmax(3, 1e10), SGD, 1, engine="weights"),
}


@pytest.mark.parametrize("cause", CASES)
def test_one_line_names_the_cause(cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        CASES[cause]()
    assert isinstance(refusal.value, sg.InputError)
    assert "\n" not in str(refusal.value)
