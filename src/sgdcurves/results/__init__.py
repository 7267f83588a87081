"""Building, saving and loading a result."""
