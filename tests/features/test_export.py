"""A plan works where it is taken."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest

import sgdcurves as sg
from sgdcurves.planning.result import Plan, schedule_csv
from sgdcurves.schedule_text import scheduler_snippet


def test_the_scheduler_follows_the_table_and_its_checkpoint_loads(tmp_path):
    torch = pytest.importorskip("torch")
    table = tmp_path / "it's.csv"
    table.write_text(schedule_csv(sg.SGD(sg.schedules.linear(2, 1)), 1, sg.Softmax(3, 20).units))
    optimizer = torch.optim.SGD(torch.nn.Linear(20, 2).parameters(), lr=1.0)
    names = {"np": np, "torch": torch, "optimizer": optimizer}
    exec(scheduler_snippet(table), names)
    for _ in range(5):
        optimizer.step()
        names["scheduler"].step()
    torch.save([optimizer.state_dict(), names["scheduler"].state_dict()], tmp_path / "state.pt")
    state, _ = torch.load(tmp_path / "state.pt", weights_only=True)
    assert state["param_groups"][0]["lr"] == pytest.approx(0.075)


def skewed_rows():
    """Raw rows on which a rate for whitened ones fails: far from zero, and in uneven units."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=5000)
    x = rng.standard_normal((5000, 12)) + 2.5 * np.eye(3, 12)[y]
    return x * np.geomspace(0.01, 30, 12) + 5, np.array(["it's", "b\n", "é"])[y]


def error_in_pytorch(folder, x, y):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    script = runpy.run_path(f"{folder}/train.py")
    logits = script["train"](x[:2000], y[:2000])(torch.tensor(x[2000:], dtype=torch.float32))
    return np.mean(np.array(script["CLASSES"])[logits.argmax(1)] != y[2000:])


def test_the_commands_plan_gives_its_error_in_pytorch_on_raw_rows(command):
    x, y = skewed_rows()
    np.savez("rows.npz", x=x[:2000], y=y[:2000], x_test=x[2000:], y_test=y[2000:])
    flags = "--batch", 16, "--threads", 1, "--verify", "--json"
    told = json.loads(command("plan", "features", "rows.npz", *flags).out)
    assert error_in_pytorch("results", x, y) == pytest.approx(told["verified"]["value"], abs=0.006)


@pytest.mark.parametrize("settings", [{"bias": True, "components": 10}, {"whiten": False}])
def test_the_script_has_the_plans_other_settings(settings, tmp_path):
    x, y = skewed_rows()
    x = (x - 5) / np.geomspace(0.01, 30, 12)
    model = sg.Features(x[:2000], y[:2000], test=(x[2000:], y[2000:]), **settings)
    sgd = sg.SGD(sg.schedules.power(60, 100, 0.5), 8, 0.5, 0.01, average=True)
    plan = replace(sg.plan(model, 10, batch=8, threads=1), sgd=sgd, until=400)
    assert plan.save(tmp_path) == ["schedule.csv", "transform.safetensors", "train.py"]
    expected = float(sg.simulate(model, sgd, at=[400]).error.mean())
    assert error_in_pytorch(tmp_path, x, y) == pytest.approx(expected, abs=0.008)
    assert f"torch lr = power({60 / model.dim:g}, {model.dim / 20:g}, 0.5)" in plan._repr_html_()


@pytest.mark.parametrize(
    ("in_epochs", "in_alpha"),
    [
        ("0.5", "6"),
        ("cosine:0.5,2", "cosine:6,300"),
        ("power:0.5,0.1,0.5", "power:6,15,0.5"),
        ("steps:0=0.5,0.5=0.25", "steps:0=6,75=3"),
    ],
)
def test_torch_lr_takes_a_schedule_over_epochs(command, monkeypatch, in_epochs, in_alpha):
    x, y = skewed_rows()
    np.savez("rows.npz", x=x[:2000], y=y[:2000])
    asked = []
    monkeypatch.setattr(
        "sgdcurves.features.command.run_experiment", lambda *given: asked.append(given[1])
    )
    command("run", "features", "rows.npz", "--torch-lr", in_epochs)
    command("run", "features", "rows.npz", "--lr", in_alpha)
    assert asked[0] == asked[1]
    assert (
        "--torch-lr cosine:1 needs" in command("run", "features", "x", "--torch-lr", "cosine:1").err
    )


@pytest.mark.parametrize("settings", [{"bias": True, "components": 10}, {"whiten": False}])
@pytest.mark.parametrize(
    "sgd",
    [
        sg.SGD(20),
        sg.SGD(20, average=True),
        sg.SGD(sg.schedules.steps([0, 1000], [20, 2]), momentum=0.5, weight_decay=0.01),
        sg.SGD(sg.schedules.cosine(20, 2400), momentum=0.5, average=True),
        sg.Adam(sg.schedules.linear(1, 2400), (0.5, 0.99), weight_decay=0.1, average=True),
        sg.Adam(0.5, eps=0),
    ],
)
def test_the_script_takes_the_very_steps_of_the_simulation(settings, sgd, tmp_path, monkeypatch):
    """With all the rows in each batch their order plays no part, so only the start is lent."""
    torch = pytest.importorskip("torch")
    x, y = skewed_rows()
    x = (x - 5) / np.geomspace(0.01, 30, 12)
    x[:, -1] *= settings.get("whiten", True)  # a dead feature has no gradient
    model = sg.Features(x[:600], y[:600], test=(x[600:900], y[600:900]), **settings)
    sgd = replace(sgd, batch=600)
    runs = sg.simulate(model, sgd, at=[0, 2400], seeds=1)
    first = torch.tensor(model.learner(sgd, False).start(0))

    def start(head):
        if head.in_features == model.dim:
            head.weight.data[:] = first[:, : model.dim]
            if head.bias is not None:
                head.bias.data[:] = first[:, model.dim]

    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", start)
    Plan(sgd, 0.0, 0.0, "loss", 2400, {}, _model=model).save(tmp_path)
    script = runpy.run_path(f"{tmp_path}/train.py")
    logits = script["train"](x[:600], y[:600])(torch.tensor(x[600:900], dtype=torch.float32))
    labels = torch.tensor([script["CLASSES"].index(label) for label in y[600:900]])
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert loss == pytest.approx(runs.loss[0, -1].item(), rel=1e-4)


def test_an_optimiser_with_a_step_of_its_own_is_not_exported_as_its_parent():
    x, y = skewed_rows()
    with pytest.raises(sg.UnsupportedError, match="PyTorch has no Mine"):
        sg.Features(x, y).exported(type("Mine", (sg.SGD,), {})(1.0), 10)
