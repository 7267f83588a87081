"""The type of nearly every array in the package."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
