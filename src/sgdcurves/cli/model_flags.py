"""The flags of a committee and of a user's rule, which `run` and `plan` share."""

from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from sgdcurves.cli.flags import Count, OptionalCount, Pairs, Text
from sgdcurves.errors import InputError


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class CommitteeFlags:
    students: OptionalCount = None
    """The student's hidden units; 8 by default."""
    teachers: Count = 4
    """The teacher's hidden units."""
    dim: Count = 1000
    """The input dimension."""
    noise_variance: float = 0.0
    """The variance of the noise on the labels."""
    activation: str = "erf"
    """erf, relu, square, identity, tanh, or your own as file.py:name."""
    teacher_overlap: str | None = None
    """The matrix P, as "1,0.2;0.2,1" or in a .npy or text file."""
    init: str = "gaussian"
    """gaussian, teacher-span, or a .npz file with the arrays Q and M."""
    second_layer: Text = None
    """The student's first v, as a number or a list; 1/students by default."""
    teacher_second_layer: Text = None
    """The teacher's; 1/teachers by default."""
    second_layer_lr: float = 0.0
    """Train v at this multiple of the rate."""
    spectrum: str | None = None
    """The inputs' variances: power:BETA or power:BETA,OFFSET; a list; or a file."""

    def build(self) -> Any:
        from sgdcurves.cli.values import model_from

        students = 8 if self.students is None else self.students
        return model_from("committee", vars(self) | {"students": students})


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class CustomFlags:
    students: OptionalCount = None
    """The weight vectors that are trained."""
    teachers: OptionalCount = None
    """The directions that the labels depend on."""
    dim: OptionalCount = None
    """The input dimension."""
    teacher_overlap: str | None = None
    """The matrix P, as "1,0.2;0.2,1" or in a .npy or text file."""
    init: str | None = None
    """gaussian, teacher-span, or a .npz file with the arrays Q and M."""
    metrics: Pairs = None
    """Further variables: error=file.py:name."""
    params: Pairs = None
    """The numbers that the rule reads: margin=0.5,gain=2."""
    scalars: Text = None
    """The first values of further trained numbers."""
    inputs: Pairs = None
    """A law of the inputs: "mixture,means=1,0;-1,0,shares=0.3,0.7", or file.py:name."""
    spectrum: str | None = None
    """The inputs' variances: power:BETA or power:BETA,OFFSET; a list; or a file."""

    def build(self, signal: str) -> Any:
        from sgdcurves.cli.values import model_from
        from sgdcurves.models.user_code import is_named

        if not is_named(signal):
            raise InputError(f"name the rule as file.py:name, not as {signal!r}")
        return model_from(signal, vars(self))


COMMITTEE, CUSTOM = CommitteeFlags(), CustomFlags()
