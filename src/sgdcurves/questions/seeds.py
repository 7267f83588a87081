"""The `seeds` argument."""

import numbers
from collections import Counter
from collections.abc import Collection
from typing import Any

from sgdcurves import checks
from sgdcurves.errors import InputError

MAX_SEEDS = 100_000


def seed_list(seeds: Any) -> list[int]:
    """A count n means the seeds 0 to n − 1; a list means itself."""
    if isinstance(seeds, numbers.Number | str) or not isinstance(seeds, Collection):
        return list(range(checks.count("seeds", seeds, least=1, most=MAX_SEEDS)))
    checks.count("the number of seeds", len(seeds), least=1, most=MAX_SEEDS)
    listed = [checks.count("a seed", seed, least=0, most=2**63 - 1) for seed in seeds]
    ((commonest, times),) = Counter(listed).most_common(1)
    if times > 1:
        raise InputError(f"seed {commonest} is listed {times} times; list each seed once")
    return listed
