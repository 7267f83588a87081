"""Stored work is reused only while the user's code is the same, however that code is held."""

import importlib
import json
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.errors import InputError
from sgdcurves.fingerprint import fingerprint
from sgdcurves.models.user_code import code_digests, load_named

# Each metric depends on EDIT by another route.
METRICS = """
import dataclasses, enum, functools, logging, types
import numba, numpy as np, pandas as pd
from scipy import interpolate, stats
import lab.inner

def scaled(Q, M, P, scale):
    return scale * M[0, 0]

class Holder:
    def __init__(self, scale):
        self.scale, self.log, self.me, self.names = scale, logging.getLogger("a"), self, {"a", "b"}
    def __call__(self, Q, M, P):
        return self.scale * M[0, 0]
    method = __call__

class Base:
    @property
    def scale(self):
        return EDIT
    @staticmethod
    def same(x):
        return x
class Child(Base):
    def __call__(self, Q, M, P):
        return self.same(self.scale)

@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Config:
    scale: float
class Constants:
    scale = EDIT
class Choice(enum.Enum):
    A = EDIT
class Forgetful(Holder):
    def __getstate__(self):
        return {}
class Table(dict):
    def scale(self):
        return EDIT
class Lazy:
    @functools.cached_property
    def scale(self):
        return EDIT

def helper(x):
    return EDIT * x
def marked():
    return marked.scale
marked.scale = EDIT
def importing(Q, M, P):
    from lab.inner import helper
    return helper(1.0)
def reading(thing):
    return lambda Q, M, P: thing.scale
def calling(function):
    return lambda Q, M, P: function(0.5)

metrics = {
    "callable object": Holder(EDIT),
    "bound method": Holder(EDIT).method,
    "inherited property": Child(),
    "partial's argument": functools.partial(scaled, scale=EDIT),
    "partial's function": functools.partial(lambda Q, M, P, x: helper(x), x=1.0),
    "dataclass": reading(Config(EDIT)),
    "namespace": reading(types.SimpleNamespace(scale=Holder(EDIT))),
    "class attribute": reading(Constants),
    "hidden from pickle": reading(Forgetful(EDIT)),
    "cached property": reading(Lazy()),
    "subclass of dict": reading(Table()),
    "enum": reading(Choice.A),
    "array of objects": reading(np.array([Holder(EDIT)])),
    "large frame": reading(pd.DataFrame({"scale": [0.0] * 500 + [EDIT] + [0.0] * 500})),
    "module as a value": reading(lab.inner),
    "cached": calling(functools.lru_cache(helper)),
    "vectorised": calling(np.vectorize(helper, otypes=[float])),
    "numba's ufunc": calling(numba.vectorize(helper)),
    "dispatched": calling(functools.singledispatch(helper)),
    "interpolated": calling(interpolate.interp1d([0, 1], [0, EDIT])),
    "distribution": calling(stats.norm(0, EDIT).cdf),
    "function's attribute": lambda Q, M, P: marked(),
    "package.module.function": lambda Q, M, P: lab.inner.helper(1.0),
    "imported inside": importing,
}
"""
PRINT = """
import json, sys
from sgdcurves.fingerprint import fingerprint
from sgdcurves.models.user_code import load_named
sys.path.insert(0, "")
metrics = load_named("first.py:metrics")
for name in "cached", "vectorised", "cached property", "distribution", "dispatched":
    metrics[name](None, None, None)  # which fills caches, and those must not count
print(json.dumps({name: fingerprint(metric) for name, metric in metrics.items()}))
"""


def write_metrics(folder, edit):
    (folder / "lab").mkdir(parents=True)
    (folder / "lab/__init__.py").touch()
    (folder / "lab/inner.py").write_text(f"scale = {edit}\ndef helper(x):\n    return {edit} * x\n")
    (folder / "first.py").write_text(METRICS.replace("EDIT", str(edit)))
    return folder


def fingerprints(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        try:
            metrics = load_named("first.py:metrics", folder)
            return {name: fingerprint(metric) for name, metric in metrics.items()}
        finally:
            del sys.modules["lab"], sys.modules["lab.inner"]


def test_every_edit_counts_and_a_new_process_does_not(tmp_path, monkeypatch):
    # An enum holds this method, and some libraries have a name for it.
    library = types.ModuleType("numpy.aliases")
    library.new = object.__new__
    monkeypatch.setitem(sys.modules, library.__name__, library)
    one, other = (write_metrics(tmp_path / str(edit), edit) for edit in (2.0, 3.0))
    before, after = fingerprints(one, monkeypatch), fingerprints(other, monkeypatch)
    assert [name for name in before if before[name] == after[name]] == []
    printed = subprocess.check_output([sys.executable, "-c", PRINT], cwd=one)
    assert json.loads(printed) == before


def test_what_cannot_be_read_is_like_nothing_else():
    def holding(thing):
        return lambda: thing

    for make in threading.Lock, lambda: np.frompyfunc(abs, 1, 1), lambda: (x for x in ()):
        assert len({fingerprint(holding(make())) for _ in range(3)}) == 3


def test_an_installed_package_counts_with_its_sources(tmp_path, monkeypatch):
    found = set()
    for edit in 2, 3:
        folder = tmp_path / str(edit) / "site-packages"
        (folder / "installed").mkdir(parents=True)
        (folder / "installed/__init__.py").write_text("def f():\n    return g()\nfrom .b import g")
        (folder / "installed/b.py").write_text(f"def g():\n    return {edit}")
        monkeypatch.syspath_prepend(folder)
        imported = importlib.import_module("installed").f
        found.add(fingerprint(lambda f=imported: f()))
        del sys.modules["installed"], sys.modules["installed.b"]
    assert len(found) == 2


PLAIN = """
import collections, math
import numba, numpy as np
from math import erf
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sgdcurves.kernels.lanes import where
TABLE = {"a": [1, 2.5, None], (1, 2): np.arange(3.0), "b": {"x", "y"}, "c": np.float32(2)}
PAIR, RNG = collections.namedtuple("Pair", "a b")(1, 2), np.random.default_rng(0)
@numba.njit
def helper(x, gain=2):
    return gain * math.tanh(x) if x > 0 else helper(-x)
def closure(k):
    def metric(Q, M, P, small=1e-3):
        parts = np.linalg.norm(M), np.sum(Q), np.exp(np.pi), np.float64, np.random.normal()
        return k, helper, TABLE, PAIR, RNG, erf, expit, logsumexp, norm.cdf(0), where, parts
    return metric
metric = closure(3)
"""


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="bytecode differs between versions")
def test_plain_functions_keep_the_fingerprints_that_release_0_2_stored(tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN)
    assert fingerprint(load_named("plain.py:metric", tmp_path)) == "bc1305cdfd"


def rule(u, t, noise, out):
    out[0] = u[0] - t[0]


class Scaled:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, q, m, p):
        return self.scale * m[0, 0]


def swept(folder, metrics, **tables):
    model = sg.Custom(rule, 1, 1, 20, metrics=metrics)
    spec = {"model": model, "sgd": {"lr": 0.5}, "run": {"at": [1], "seeds": 1}}
    return sg.sweep(spec | tables, folder, plot=False)


def test_a_grid_over_two_instances_of_a_class_gives_each_its_values(tmp_path):
    result = swept(tmp_path, {"x": Scaled(0)}, grid={"model.metrics.x": [Scaled(1), Scaled(2)]})
    np.testing.assert_allclose(result.metric_x.values.ravel(), result.M.values.ravel() * [1, 2])


def test_outputs_tell_of_a_change_that_the_code_does_not_show(tmp_path):
    file = str(tmp_path / "scale.txt")
    metrics = {"x": lambda q, m, p: np.loadtxt(file) * m[0, 0]}
    model = lambda: sg.Custom(rule, 1, 1, 20, metrics=metrics)  # noqa: E731
    for scale in 1, 2, 1:
        Path(file).write_text(str(scale))
        result = swept(tmp_path, metrics)
        assert result.x.item() == scale * result.M.item()
    assert len(list(tmp_path.glob("runs/*"))) == 2
    run = {"sgd": sg.SGD(0.5), "at": [1], "seeds": 1, "checkpoint": tmp_path / "runs.npz"}
    assert sg.simulate(model(), **run).identical(sg.simulate(model(), **run))
    Path(file).write_text("2")
    with pytest.raises(InputError, match="code"):
        sg.simulate(model(), **run)


def test_a_metric_that_samples_is_still_the_same_code(tmp_path):
    for _ in range(2):
        rng = np.random.default_rng()
        swept(tmp_path, {"x": lambda q, m, p, rng=rng: rng.normal()})
    assert len(list(tmp_path.glob("runs/*"))) == 1


PLUGIN = """
from dataclasses import dataclass
import sgdcurves as sg
{helper}

@dataclass(frozen=True)
class Mine(sg.Perceptron):
    def notes(self, alpha):
        return [helper()]
"""


def test_a_class_counts_with_its_helpers_wherever_they_lie(tmp_path):
    found = {"beside": [], "script": []}
    for number, edit in enumerate("aba"):
        helper, folder = f"def helper():\n    return {edit!r}", tmp_path / str(number)
        folder.mkdir()
        (folder / "plugin_helpers.py").write_text(helper)
        (folder / "mine.py").write_text(PLUGIN.format(helper="from plugin_helpers import helper"))
        found["beside"] += [code_digests(load_named("mine.py:Mine", folder)(20))]
        del sys.modules["plugin_helpers"]
        exec(PLUGIN.format(helper=helper), script := {"__name__": "__main__"})
        found["script"] += [code_digests(script["Mine"](20))]
    for first, edited, again in found.values():
        assert first == again != edited
    assert code_digests(sg.Perceptron(20), sg.SGD(1), None) == []
