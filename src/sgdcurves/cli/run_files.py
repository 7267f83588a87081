"""The names of the files that `sgdcurves run` writes and `sgdcurves plot` reads."""

from sgdcurves.cli.folder import figure_names

RESULTS = ("simulation", "theory", "law")
_DATA = [f"{stem}.{ending}" for stem in RESULTS for ending in ("nc", "csv")]
RUN_FILES = (*_DATA, *figure_names("curves"))
