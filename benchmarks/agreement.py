"""The long form of test_agreement.py: python benchmarks/agreement.py [CASES [FIRST]]."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from random_cases import draw, verdict

import sgdcurves as sg


def main(cases=300, first=0):
    counts = Counter()
    for seed in range(first, first + cases):
        case = draw(seed)
        try:
            found = verdict(*case)
        except sg.UnsupportedError as error:
            found = f"refused: {error}"
        counts[found.split(":")[0]] += 1
        print(seed, found, *([] if found == "agreed" else case), flush=True)
    print(dict(counts))
    return any("differ" in found for found in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
