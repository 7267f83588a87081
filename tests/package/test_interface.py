"""A program written against a release keeps working.

stored/interface-*.json list what each had. Never regenerate one; running this file prints the
present surface in the same form.
"""

import inspect
import json
from pathlib import Path

import pytest

import sgdcurves as sg
from sgdcurves.cli.main import new_app
from sgdcurves.planning.objective import checked_objective

app = new_app()


def signatures():
    """Each public callable's parameters, with their kinds and defaults."""
    named = {name: getattr(sg, name) for name in sg.__all__}
    named |= {f"schedules.{name}": getattr(sg.schedules, name) for name in sg.schedules.__all__}
    for name, kind in list(named.items()):
        if inspect.isclass(kind) and not issubclass(kind, BaseException):
            members = (member for member in dir(kind) if not member.startswith("_"))
            named |= {f"{name}.{member}": getattr(kind, member) for member in members}
    return {name: parameters(value) for name, value in named.items()}


def parameters(value):
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
    ]


def flags(command=app, path="sgdcurves"):
    """Each command's flags, and the names of its positional arguments in order."""
    found = {}
    for name in (name for name in command if not name.startswith("-")):
        found |= flags(command[name], f"{path} {name}")
    if command.default_command:
        every = command.assemble_argument_collection(default_parameter=app.default_parameter)
        arguments = [a for a in every if not a.children]
        found[path] = {
            "flags": sorted({name for a in arguments for name in a.names if name[0] == "-"}),
            "places": [a.field_info.name for a in arguments if a.index is not None],
            "needed": sorted(a.field_info.name for a in arguments if a.required),
        }
    return found


if __name__ == "__main__":
    print(json.dumps({"signatures": signatures(), "commands": flags()}))
    raise SystemExit

RELEASES = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted((Path(__file__).parents[1] / "stored").glob("interface-*.json"))
}
# A default that the model now chooses. The test after the next holds it to the released value.
CHOSEN = {("plan", "objective")}


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_call_still_binds_as_it_did(release):
    present, calls = signatures(), RELEASES[release]["signatures"]
    assert not calls.keys() - present.keys()
    for name, released in calls.items():
        now = {one[0]: one for one in present[name]}
        placed = [one[0] for one in released if one[1].startswith("POSITIONAL")]
        assert list(now)[: len(placed)] == placed, name
        for keyword, kind, default in released:
            _, now_kind, now_default = now.pop(keyword)
            assert now_kind in (kind, "POSITIONAL_OR_KEYWORD"), (name, keyword)
            assert default in (now_default, None) or (name, keyword) in CHOSEN, (name, keyword)
        assert all(one[2] or one[1].startswith("VAR") for one in now.values()), name


def test_the_models_that_could_be_planned_still_minimise_their_error():
    assert checked_objective(sg.Softmax(3, 500), sg.SGD(1), None) == "error"
    assert sg.Features.objectives[0] == "error"


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_flag_is_still_there(release):
    commands = flags()
    for command, released in RELEASES[release]["commands"].items():
        present = commands[command]
        assert not set(released["flags"]) - set(present["flags"]), command
        assert len(present["places"]) >= len(released["places"]), command
        assert len(present["needed"]) <= len(released["needed"]), command
