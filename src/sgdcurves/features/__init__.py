"""SGD on stored rows, and `diagnose`: the one bridge between heads and the simulation."""
