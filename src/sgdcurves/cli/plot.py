"""`sgdcurves plot`."""

from pathlib import Path

import sgdcurves as sg
from sgdcurves.cli.flags import Words
from sgdcurves.cli.folder import claim, figure_names, room_for_matplotlib
from sgdcurves.cli.printing import print_json
from sgdcurves.cli.run_files import RESULTS
from sgdcurves.errors import InputError


def plot(
    *paths: Path,
    out: Path | None = None,
    quantities: Words = None,
    gap_profile: bool = False,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Draw saved results together.

    Args:
        paths: Saved .nc files, or folders written by `sgdcurves run`.
        out: A .png, .pdf or .svg file, or a folder for a PNG and a PDF; by default, the
            first result's folder.
        quantities: The variables to draw: error,loss.
        gap_profile: Draw the first result's error and gradient against the teacher's gap.
        overwrite: Replace a figure that is already there.
        json: Print JSON.
    """
    if not paths:
        raise InputError("name at least one saved result, or a folder written by sgdcurves run")
    sources = [file for path in paths for file in _result_files(path)]
    results = [sg.load(source) for source in sources]
    if gap_profile:
        results = [sg.gap_profile(results[0])]
    names = figure_names("gap_profile" if gap_profile else "curves")
    out = out or sources[0].parent
    targets = [out] if out.suffix and not out.is_dir() else [out / name for name in names]
    claim(targets[0].parent, [target.name for target in targets], overwrite)
    with room_for_matplotlib(targets[0].parent):
        from sgdcurves.style import save_figure

        figure = sg.plot(*results, quantities=quantities)
        for target in targets:
            save_figure(figure, target)
    if json:
        print_json({"files": targets})
    else:
        print("Wrote", ", ".join(map(str, targets)))


def _result_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    of_a_run = [path / f"{stem}.nc" for stem in RESULTS]
    found = [file for file in of_a_run if file.exists()] or sorted(path.glob("*.nc"))
    if not found:
        raise InputError(f"{path} holds no .nc result; name a folder written by sgdcurves run")
    return found
