"""The names of the files that `sgdcurves run` writes and `sgdcurves plot` reads."""

RESULTS = ("simulation", "theory", "law")
FIGURES = ("curves.png", "curves.pdf")
RUN_FILES = (*(f"{stem}.{ending}" for stem in RESULTS for ending in ("nc", "csv")), *FIGURES)
