"""The manual's examples run, and its tables and links are true."""

import re
import shlex
from pathlib import Path

import pytest

import sgdcurves as sg
from sgdcurves.cli.main import app
from sgdcurves.papers.reproduce import RECIPES
from sgdcurves.questions.support import support_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text(name):
    return (ROOT / name).read_text("utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text(p))], ids=lambda p: p.name)
def test_examples_run(page, command, request):
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(text(page)):
        if "torch" in re.findall(r"^import (\w+)", code, re.MULTILINE):
            pytest.importorskip("torch")
        if "/usr/share/datasets" in code:
            request.getfixturevalue("fashion_mnist")
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language == "console":
            for line in re.findall(r"^\$ (.*)", code.replace("\\\n", " "), re.MULTILINE):
                program, *arguments = shlex.split(line, comments=True)
                done = command(*arguments)
                assert (program, done.status) == ("sgdcurves", 0), done.err


def test_links_lead_somewhere_and_the_readme_reaches_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", text(page)):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in text("README.md") for page in PAGES[1:])


def test_the_reference_is_complete():
    reference = text("docs/reference.md")
    assert support_table() in reference
    assert not [name for name in sg.__all__ if not re.search(rf"`{name}\b", reference)]
    assert not [name for name in app if f"sgdcurves {name}" not in reference and name[0] != "-"]
    assert not [name for name in RECIPES if name not in text("docs/reproduce.md")]


def test_every_public_name_exists():
    assert all(getattr(sg, name) is not None for name in sg.__all__)
