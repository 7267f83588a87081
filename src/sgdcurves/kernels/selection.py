"""Tables for keeping some lanes without a branch, which would be mispredicted.

Both are indexed by a `packed` mask.
"""

import numpy as np

from sgdcurves.kernels.vector_types import WIDTH

_KEPT = [[i for i in range(WIDTH) if mask >> i & 1] for mask in range(2**WIDTH)]
HOW_MANY = np.array([len(kept) for kept in _KEPT])
# The order, for `permuted`, that moves the kept lanes to the front.
TO_FRONT = np.array([int.from_bytes(bytes(kept), "little") for kept in _KEPT])
