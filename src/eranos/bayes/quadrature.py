"""Points and weights for the mean of a function of a standard normal."""

import numpy as np

NODES, _RAW = np.polynomial.hermite_e.hermegauss(41)
WEIGHTS = _RAW / _RAW.sum()
