"""`sgdcurves reproduce` and `sgdcurves phase`."""

import sys
import time
from dataclasses import asdict
from pathlib import Path

import sgdcurves as sg
from sgdcurves.cli.flags import OUTPUT, OptionalCount, OutputFlags, reads_text
from sgdcurves.cli.output import (
    claim,
    figure_names,
    print_json,
    print_notes,
    print_table,
    room_for_matplotlib,
    write_figure,
)
from sgdcurves.errors import InputError
from sgdcurves.progress import duration


@reads_text
def reproduce(
    *names: str,
    quick: bool = False,
    features: Path | None = None,
    device: str = "cpu",
    list_: bool = False,
    long: bool = False,
    threads: OptionalCount = None,
    output: OutputFlags = OUTPUT,
) -> None:
    """Draw the figures of both papers and more, test their claims, and write an HTML report.

    Finished runs are kept, so after an interruption the same command with --overwrite carries on.

    Args:
        names: Figures, or kuehn, veiga, classic or ours for a whole set; by default, all.
        quick: Use short horizons.
        features: A feature file for the two feature figures, in place of Fashion-MNIST.
        device: cuda runs the figure of many classes on an NVIDIA GPU, to longer horizons.
        list_: Name the figures, and stop.
        long: Then take each run to the horizon that its claims need, cheapest first. This takes
            hours. The report is rewritten after each run, and unfinished runs keep checkpoints.
        threads: How many simulations run at a time; by default, one for each core.
    """
    if quick and long:
        raise InputError("--quick shortens the horizons and --long extends them; give one of them")
    if features is not None and not features.exists():
        raise InputError(f"--features {features} does not exist")
    claim(output.out, [] if list_ else ["report.html", "claims.json"], output.overwrite)
    with room_for_matplotlib(output.out):
        from sgdcurves.papers import reproduce as papers
        from sgdcurves.papers.report import tally

        chosen = papers.chosen_recipes(names)
        if list_:
            print_table(
                ["name", "figure"], [(name, papers.title_of(name)) for name in chosen], (0, 1)
            )
            return
        start, latest = time.monotonic(), {}
        size = "quick" if quick else "long" if long else "full"
        try:
            for section in papers.reproduce(chosen, size, features, output.out, device, threads):
                latest[section.name] = own = section.claims
                if not output.json:
                    print(f"{section.name:26}{tally(own) if own else ''}", flush=True)
        except KeyboardInterrupt:
            kept = f"What has finished is kept in {output.out}"
            print(f"{kept}; the same command with --overwrite carries on.", file=sys.stderr)
            raise
    claims = [one for name in chosen for one in latest[name]]
    seconds, report = time.monotonic() - start, output.out / "report.html"
    if output.json:
        print_json(
            {"claims": [one._asdict() for one in claims], "seconds": seconds, "report": report}
        )
        return
    failing = [one for one in claims if one.holds is False]
    print()
    print_notes(
        f"FAILS: {one.name}: {one.measured:.3f}, not {one.predicted:.3f}" for one in failing
    )
    print(f"In {duration(seconds)}: {tally(claims)}. Open {report}")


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
