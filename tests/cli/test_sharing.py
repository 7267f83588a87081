"""Commands that run at the same time into one folder."""

import subprocess
import sys
from pathlib import Path

import pytest

from sgdcurves.cli.output import claim, one_command
from sgdcurves.errors import InputError

HOLDER = """
import sys
from pathlib import Path
from sgdcurves.cli.output import claim, one_command

with one_command():
    claim(Path("out"), ["simulation.nc", "head.safetensors"], False)
    print("held", flush=True)
    sys.stdin.read()
"""
SMALL = ["run", "perceptron", "--dim", "20", "--at", "1", "--seeds", "2", "--out", "out"]


def test_a_second_command_is_refused_until_the_first_is_killed(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as first:
        first.stdout.readline()
        held = set(Path("out").iterdir())
        for arguments in SMALL, [*SMALL, "--overwrite"], ["probe", "rows.npz", "--out", "out"]:
            done = command(*arguments)
            assert (done.status, "another command is writing" in done.err) == (2, True)
            assert set(Path("out").iterdir()) == held
        first.kill()
    assert command(*SMALL).status == 0
    assert [path.name for path in Path("out").glob(".*")] == [".head.safetensors.lock"]


def test_commands_with_other_files_share_a_folder_and_leave_nothing(tmp_path):
    folder = tmp_path / "new" / "out"
    with one_command():
        claim(folder, ["a.csv"], False)
        with one_command():
            claim(folder, [], False)  # as a sweep does
            claim(folder, ["b.csv"], False)
        with one_command(), pytest.raises(InputError, match="another command"):
            claim(folder / ".." / "out", ["0.csv", "a.csv"], True)
    assert not list(tmp_path.iterdir())


def test_a_refused_command_leaves_nothing(command):
    assert command(*SMALL, "--engine", "none").status == 2
    assert not list(Path().iterdir())
    Path("out").mkdir()
    assert command(*SMALL, "--engine", "none").status == 2
    assert list(Path().rglob("*")) == [Path("out")]
