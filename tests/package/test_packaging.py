"""The package as users install it. Only the full tests do this, since it needs the index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    not os.environ.get("SGDCURVES_FULL_TESTS"), reason="builds and installs the package"
)


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "-q", *map(str, arguments), "--no-deps"], check=True
    )


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_a_wheel_runs_outside_the_checkout_with_nowhere_to_cache(tmp_path):
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("sgdcurves-*-py3-none-any.whl")
    site = tmp_path / "site"
    pip("install", wheel, "--target", site, "--no-compile")
    # Permissions do not stop root, but a file in the place of each cache folder does.
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    before, blocked = files(site), str(wheel / "nowhere")
    environment = {"PYTHONPATH": str(site), "HOME": blocked, "XDG_CACHE_HOME": blocked, "PATH": ""}

    def python(*arguments):
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], check=True, **options)

    assert str(site) in python("-c", "import sgdcurves; print(sgdcurves.__file__)").stdout
    done = python("-m", "sgdcurves", "run", "softmax", "--until", "10", "--out", "out")
    assert "Compiling" in done.stderr
    assert "matplotlib" not in done.stderr.lower()
    assert len(files(tmp_path / "out")) == 8
    assert files(site) == before


def test_a_git_url_installs_the_command(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a clone")
    pip("install", f"git+{ROOT.as_uri()}", "--target", tmp_path)
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path, "text": True}
    assert "reproduce" in subprocess.check_output([tmp_path / "bin/sgdcurves", "--help"], **options)
