"""Training logs."""

from sgdcurves.data.logs.curve import read_log

__all__ = ["read_log"]
