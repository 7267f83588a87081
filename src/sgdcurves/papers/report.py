"""One self-contained HTML page with every figure and claim."""

import base64
from collections import Counter
from html import escape
from typing import NamedTuple

from sgdcurves.papers.recipe import Claim
from sgdcurves.version import __version__

_VERDICTS = {True: "holds", False: "FAILS", None: "not tested"}
_SIZES = {
    "quick": "a quick run, with short horizons",
    "full": "the full run",
    "long": "the long run, with the horizon that each claim needs",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100%; max-height: 60rem } h2 { margin-top: 3rem }
table { border-collapse: collapse; font-size: 14px; width: 100% }
td, th { padding: 2px 8px; border-bottom: 1px solid #ddd; text-align: left }
td:nth-child(n+3) { white-space: nowrap }
.FAILS { background: #fdd; font-weight: bold } .not { color: #777 }
"""


class Section(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes | None
    claims: list[Claim]


def tally(claims: list[Claim]) -> str:
    counts = Counter(claim.holds for claim in claims)
    return f"{counts[True]} hold, {counts[False]} fail, {counts[None]} not tested"


def html_report(sections: list[Section], size: str, figures_left: int, runs_left: int) -> str:
    lacking = ""
    if figures_left:
        lacking += f" Figures that are still to come: {figures_left}."
    if runs_left:
        lacking += f" Unfinished longer runs, with shorter ones in their place: {runs_left}."
    contents = "".join(
        f'<li><a href="#{one.name}">{escape(one.name)}</a>: {escape(one.title)}'
        f"{f' ({tally(one.claims)})' if one.claims else ''}</li>"
        for one in sections
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>sgdcurves: the figures and their claims</title>
<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>
<h1>The figures and their claims</h1>
<p>This is {_SIZES[size]}, by sgdcurves {__version__}. Of the claims,
<b>{tally([claim for one in sections for claim in one.claims])}</b>.{lacking}</p>
<p>A prefactor holds within 5%, and an exponent within 0.03 unless its caption says otherwise, or
within three standard errors over the seeds where that is more.
A claim is not tested where its data are missing, or where the exact
theory has not itself come near the late-time law by the end of the run. Kühn et al. do not state
their horizons, so these are ours.</p>
<ul>{contents}</ul>
{"".join(map(_section, sections))}
</html>
"""


def _section(section: Section) -> str:
    parts = [f'<h2 id="{section.name}">{escape(section.name)}: {escape(section.title)}</h2>']
    if section.png is not None:
        source = f"data:image/png;base64,{base64.b64encode(section.png).decode()}"
        parts.append(f'<img src="{source}" alt="{escape(section.title)}">')
    parts.append(f"<p>{escape(section.caption)}</p>")
    if section.claims:
        header = "claim", "source", "predicted", "measured", "std. error", "tolerance", "verdict"
        rows = "".join(f"<th>{title}</th>" for title in header)
        parts.append(f"<table><tr>{rows}</tr>{''.join(map(_row, section.claims))}</table>")
    return "\n".join(parts)


def _row(claim: Claim) -> str:
    numbers = ["" if value is None else f"{value:.3f}" for value in claim[2:6]]
    cells = escape(claim.name), escape(claim.source), *numbers, _VERDICTS[claim.holds]
    return (
        f'<tr class="{cells[-1].split()[0]}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
    )
