"""The exceptions that users may catch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


class InputError(ValueError):
    """A bad setting or file. The message is one line that names the cause and the fix."""


class UnsupportedError(InputError):
    """The settings are valid, but the question has no answer for them: no theory or no law."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a simulation. `result` holds the points reached, or None if there are none."""

    def __init__(self, result: "xr.Dataset | None") -> None:
        super().__init__("the simulation was interrupted; this exception's .result has its points")
        self.result = result
