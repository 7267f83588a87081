"""How a model's times and rates relate to examples, epochs and PyTorch's rate."""

from typing import Any, NamedTuple


class Units(NamedTuple):
    """In the papers, both of the first two are the input's dimension.

    Attributes:
        examples_per_alpha: The examples in one unit of time.
        rate_divisor: What `lr` is divided by to give PyTorch's.
        rows: The examples in an epoch, if runs pass over a fixed training set.
        in_epochs: Whether tables and plots show epochs and PyTorch's rate, in place of α and `lr`.
    """

    examples_per_alpha: int
    rate_divisor: int
    rows: int | None = None
    in_epochs: bool = False

    @property
    def epoch(self) -> float:
        """The α of one pass over the training set; infinite where every example is fresh."""
        return float("inf") if self.rows is None else self.rows / self.examples_per_alpha

    def shown(self, settings: dict[str, Any]) -> dict[str, Any]:
        """An optimiser's recorded settings, in the units that tables and plots show."""

        def converted(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {name: converted(name, item) for name, item in value.items()}
            if isinstance(value, list | tuple):
                return [converted(key, item) for item in value]
            if key == "lr":
                return value / self.rate_divisor
            return value / self.epoch if key in ("alpha", "until", "scale") else value

        if not self.in_epochs:
            return settings
        return {"torch lr" if k == "lr" else k: converted(k, v) for k, v in settings.items()}
