"""The flags that choose a curve in a training log."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import xarray as xr
from cyclopts import Parameter

from sgdcurves.cli.output import Finished, print_table
from sgdcurves.forecast.logs.read import curves_in, read_log
from sgdcurves.tables.text import GuessedEncoding


@Parameter(name="*", group="Log")
@dataclass(frozen=True, kw_only=True)
class LogFlags:
    metric: Annotated[str, Parameter(allow_leading_hyphen=True, show_default=False)] = ""
    """The error, loss or accuracy to fit. Leave it out to list those there are."""
    step: str | None = None
    """The column that counts the steps, or row; by default, one that counts up."""
    accuracy: str = "auto"
    """Whether the metric is an accuracy or a like score: auto, share, percent or no."""
    lr_column: str | None = None
    """The column that holds the learning rate, or none; found by its name by default."""
    pattern: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """A regular expression for the lines of a text log, whose named groups are its columns."""
    list_: Annotated[bool, Parameter(negative="", show_default=False)] = False
    """List every curve in the first log, with its count and its last value, and stop."""

    def read(self, path: Path) -> xr.DataArray:
        """The curve. What `read_log` would warn of is in its `notes`."""
        if self.list_:
            header = "metric", "values", "last step", "last value", ""
            print_table(header, curves_in(path, self.step, self.pattern), left=(0, 4))
            raise Finished
        keywords = {name: value for name, value in vars(self).items() if name != "list_"}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            warnings.simplefilter("default", GuessedEncoding)
            return read_log(path, **keywords)


LOG = LogFlags()
