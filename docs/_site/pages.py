"""An MkDocs hook that makes pages of the files at the project's top, and of the examples.

Links are written for the repository, so that they work there too, and are moved here.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
} | {
    f"examples/{script.name}": f"examples/{script.stem}.md" for script in ROOT.glob("examples/*.py")
}
SOURCES = {page: source for source, page in PAGES.items()}
DOWNLOADS = ["CITATION.cff", *(source for source in PAGES if source.endswith(".py"))]
LINK = re.compile(r"\]\((?!\w+:|#)([^)#]+)")


def on_files(files, config):
    for source, page in PAGES.items():
        text = (ROOT / source).read_text("utf-8")
        content = example_page(Path(source), text) if source.endswith(".py") else text
        files.append(File.generated(config, page, content=content))
    for name in DOWNLOADS:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, page, **_):
    here = page.file.src_uri
    source = SOURCES.get(here, f"docs/{here}")

    def moved(link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[1]))
        if target != source:  # an example's link to itself is its download
            target = PAGES.get(target, target.removeprefix("docs/"))
        return "](" + posixpath.relpath(target, posixpath.dirname(here) or ".")

    markdown = markdown.replace(r" \| ", " | ")  # only GitHub's tables need that escape in code
    parts = re.split(r"(^```.*?^```)", markdown, flags=re.MULTILINE | re.DOTALL)
    return "".join(part if part.startswith("```") else LINK.sub(moved, part) for part in parts)


def example_page(script, text):
    """A script's `# %%` cells as prose and code, and then its picture."""
    parts = []
    for kind, cell in re.findall(r"^# %%(.*?)\n(.*?)(?=^# %%|\Z)", text, re.MULTILINE | re.DOTALL):
        if kind.strip() == "[markdown]":
            parts.append(re.sub(r"^# ?", "", cell, flags=re.MULTILINE))
        else:
            parts.append(f"```python\n{cell.strip()}\n```")
    parts.append(f"![The example's picture](../docs/figures/{script.stem}.png)")
    parts.append(f"[Download {script.name}]({script.name})")
    return "\n\n".join(parts)
