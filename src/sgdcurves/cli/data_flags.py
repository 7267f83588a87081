"""The flags that turn a user's file into a `Features` model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from sgdcurves.cli.flags import Count, OptionalCount, Words


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    x: str | None = None
    """The name of the features in the file, or their columns, where that is not plain."""
    y: str | None = None
    """The name of the labels; beside a .npy file, the path of the labels."""
    labels: str = "real"
    """real, teacher (a head fitted to the real labels) or random-teacher."""
    test: float | None = None
    """The share of the rows to hold out; by default the data's own test rows, or else 0.1."""
    whiten: Annotated[bool, Parameter(negative="--no-whiten")] = True
    """Give the features unit covariance, fitted on the training rows."""
    keep_classes: Words = None
    """Use only the rows with these labels: 1,7,8."""
    components: OptionalCount = None
    """Keep only this many principal components."""
    bias: bool = False
    """Give each class a trained offset."""
    seed: Count = 0
    """Fixes the held-out rows and the teacher."""

    def read(self, path: Path) -> tuple[Any, Any]:
        """The training pair, and the held-out pair or share."""
        from sgdcurves.heads.files.readers import read_features, read_parts

        keep = "-1" in (self.keep_classes or ())
        if self.test is not None:
            return read_features(path, self.x, self.y, keep_minus_one=keep), self.test
        train, own_test = read_parts(path, self.x, self.y, keep_minus_one=keep)
        return train, own_test or 0.1

    def build(self, path: Path) -> Any:
        from sgdcurves import Features

        (x, y), test = self.read(path)
        keywords = {name: value for name, value in vars(self).items() if name not in ("x", "y")}
        keywords["test"] = test
        return Features(x, y, **keywords, progress=True)


DATA = DataFlags()
