"""Linear regression and random features: the spectral mechanism of scaling laws."""
