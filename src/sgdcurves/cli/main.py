"""The entry point: the list of commands, and how each kind of ending looks."""

import contextlib
import gc
import math
import os
import signal
import sys
import time
import warnings
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from sgdcurves.cli.output import one_command
from sgdcurves.errors import InputError
from sgdcurves.markup import for_terminal
from sgdcurves.registry import imported
from sgdcurves.version import __version__

BAD_INPUT, INTERRUPTED = 2, 130
_SECONDS_TO_SAVE = 3


# Only the command that is asked for is imported, so that --help waits for no heavy library.
_COMMANDS = {
    "run": ("questions.command:run", "Simulate a model, set it against theory, and save it."),
    "plan": ("planning.command:plan", "Find the best learning-rate schedule for a budget."),
    "sweep": ("sweeps.command:sweep", "Simulate a grid of settings."),
    "plot": ("questions.command:plot", "Draw saved results together."),
    "phase": ("papers.command:phase", "Place a scaling in the two-layer phase diagram."),
    "reproduce": ("papers.command:reproduce", "Draw the papers' figures, and test their claims."),
    "fit": ("forecast.command:fit", "Forecast where a logged training run will end."),
    "whatif": ("forecast.whatif:whatif", "Compare schedules for a logged run."),
    "scale": ("forecast.scale:scale", "Forecast a larger model from a ladder of smaller ones."),
    "rank": ("forecast.command:rank", "Say which runs of a sweep will end best."),
    "embed": ("heads.embedding.command:embed", "Turn images or texts into a feature file."),
    "probe": ("heads.command:probe", "Fit a head to features, and say what more labels give."),
    "predict": ("heads.command:predict", "Label new rows with a saved head."),
}
_WITH_A_MODEL = ("run", "plan")  # these make their subcommands from the arguments


def new_app(arguments: list[str] | None = None) -> App:
    """The application that these arguments need; without any, one with every command."""
    app = App(
        name="sgdcurves",
        help="How fast online SGD learns, and why: simulation, exact theory and late-time laws.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for name, (home, summary) in _COMMANDS.items():
        if arguments is not None and arguments[:1] != [name]:
            app.command(App(name=name, help=summary))
        elif name in _WITH_A_MODEL:
            app.command(imported(home)((arguments or [])[1:]))
        else:
            app.command(imported(home), name=name)
    return app


def execute(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    try:
        with warnings.catch_warnings(), one_command():
            warnings.showwarning = _note
            return new_app(arguments)(arguments, exit_on_error=False, print_error=False) or 0
        return 0
    except CycloptsError as error:
        return _fail(f"{str(error).rstrip('.')} (see --help)", BAD_INPUT)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except MemoryError:
        return _fail("this machine ran out of memory; ask for less at a time", BAD_INPUT)
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(str(error), BAD_INPUT)


def main() -> NoReturn:
    # A cluster's polite kill keeps the points reached, as Ctrl-C does.
    interrupt = _Interrupter()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, interrupt)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The libraries make a million lasting objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    try:
        status = execute(sys.argv[1:])
        gc.freeze()
        sys.exit(status)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(INTERRUPTED)  # a worker may be inside the compiler, and cannot be shut down


class _Interrupter:
    """A repeat that comes at once, as `timeout` sends one, must not cut the saving short."""

    def __init__(self) -> None:
        self._deaf_until = -math.inf

    def __call__(self, *signal_and_frame: object) -> None:
        if time.monotonic() > self._deaf_until:
            self._deaf_until = time.monotonic() + _SECONDS_TO_SAVE
            raise KeyboardInterrupt


def _note(message: Warning | str, *where: object, **details: object) -> None:
    print("sgdcurves: note:", *map(for_terminal, str(message).split()), file=sys.stderr)


def _fail(message: str, status: int) -> int:
    print("sgdcurves: error:", *map(for_terminal, message.split()), file=sys.stderr)
    return status
