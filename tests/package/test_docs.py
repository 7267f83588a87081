"""The manual's examples run, and its tables and links are true."""

import re
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

import sgdcurves as sg
from sgdcurves.cli.main import new_app
from sgdcurves.papers.reproduce import RECIPES
from sgdcurves.questions.support import support_table

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = re.compile(r"([-+]?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?)(%| s\b| min\b)?")
# A block of code, and the block of text that shows its output, if one follows at once.
BLOCK = re.compile(
    r"^```(python|console)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)


def text(name):
    return (ROOT / name).read_text("utf-8")


def parsed(output):
    """The output without its spaces and with a mark for each number; and the numbers."""
    return re.sub(r"\s", "", NUMBER.sub("\0", output)), NUMBER.findall(output)


def agrees(shown, found):
    """Another processor rounds otherwise, which moves a simulated number a little."""
    (shown, unit), (found, _) = shown, found
    last_digit = 10.0 ** Decimal(shown.replace(",", "")).as_tuple().exponent
    slack = 0 if shown.lstrip("+-").isdigit() and not unit else last_digit
    shown, found = (float(number.replace(",", "")) for number in (shown, found))
    return unit in (" s", " min") or found == pytest.approx(
        shown, rel=0.02, abs=max(slack, 0.5 * (unit == "%"))
    )


def is_printed(line, printed):
    (words, numbers), (all_words, all_numbers) = parsed(line), parsed(printed)
    starts = (found.start() for found in re.finditer(f"(?={re.escape(words)})", all_words))
    later = (all_numbers[all_words.count("\0", 0, start) :] for start in starts)
    return any(all(map(agrees, numbers, found)) for found in later)


def test_a_wrong_number_in_the_manual_is_noticed():
    assert is_printed("error 0.0501 at 1,000", "loss 3\nerror  0.0504 at 1,000")
    assert not is_printed("error 0.0501 at 1,000", "error 0.0551 at 1,000")
    assert not is_printed("error 0.0501 at 1,000", "error 0.0501 at 2,000")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text(p))], ids=lambda p: p.name)
def test_examples_run_and_print_what_is_shown(page, command, request, capsys):
    namespace = {"__name__": "__main__"}
    for language, code, shown in BLOCK.findall(text(page)):
        if "torch" in re.findall(r"^import (\w+)", code, re.MULTILINE):
            pytest.importorskip("torch")
        if "/usr/share/datasets" in code:
            request.getfixturevalue("fashion_mnist")
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            printed = capsys.readouterr().out
        else:
            printed, lines = "", code.replace("\\\n", " ").splitlines()
            shown = "\n".join(line for line in lines if not line.startswith("$ "))
            for line in (line for line in lines if line.startswith("$ ")):
                program, *arguments = shlex.split(line[2:], comments=True)
                done = command(*arguments)
                assert (program, done.status) == ("sgdcurves", 0), done.err
                printed += done.out + done.err
        assert not [line for line in shown.splitlines() if not is_printed(line, printed)], printed


def test_links_lead_somewhere_and_the_readme_reaches_every_page():
    for page in [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", text(page)):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in text("README.md") for page in PAGES[1:])


def test_the_reference_is_complete():
    reference = text("docs/reference.md")
    assert support_table() in reference
    assert not [name for name in sg.__all__ if not re.search(rf"`{name}\b", reference)]
    assert not [
        name for name in new_app() if f"sgdcurves {name}" not in reference and name[0] != "-"
    ]
    assert not [name for name in RECIPES if name not in text("docs/reproduce.md")]


def test_every_public_name_exists():
    assert all(getattr(sg, name) is not None for name in sg.__all__)


def test_the_api_pages_have_every_public_name():
    pages = "".join(text(page) for page in ROOT.glob("docs/api/*.md"))
    assert {*sg.__all__} - {*re.findall(r"^::: sgdcurves\.(\w+)$", pages, re.M)} == {"__version__"}


def test_the_quick_tests_exist():
    assert all((ROOT / line.split("::")[0]).exists() for line in text("tests/quick.txt").split())
