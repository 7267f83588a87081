"""`sgdcurves phase`."""

from dataclasses import asdict

import sgdcurves as sg
from sgdcurves.cli.flags import OUTPUT, OutputFlags
from sgdcurves.cli.folder import claim, figure_names, write_figure
from sgdcurves.cli.printing import print_json


def phase(kappa: float, delta: float, *, output: OutputFlags = OUTPUT) -> None:
    """Find a scaling's place in the phase diagram of two-layer networks, and draw it.

    Args:
        kappa: The width grows as dim^kappa.
        delta: The rate falls as dim^(-delta).
    """
    point = sg.phase(kappa, delta)
    claim(output.out, figure_names("phase"), output.overwrite)

    def draw() -> object:
        from sgdcurves.papers.phase_diagram import plot_phases

        return plot_phases(point)

    files = write_figure(draw, output.out, "phase")
    if output.json:
        print_json(asdict(point) | {"files": [output.out / name for name in files]})
        return
    time = "none" if point.time_exponent is None else f"steps / dim^{point.time_exponent:g}"
    print(f"region        {point.name} (kappa + delta = {round(kappa + delta, 9) + 0:g})")
    print(
        f"natural time  {time}\nterms left    {point.terms or 'none'}\nthe risk      {point.risk}"
    )
    print(f"\nWrote to {output.out}: {', '.join(files)}")
