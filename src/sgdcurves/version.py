"""The versions of the package and of its random streams."""

__version__ = "0.3.0"

# Raise it with any change that alters the numbers or the variables that a seed gives, so that no
# sweep mixes stored runs with new ones. tests/sweeps/test_streams.py notices such changes.
STREAM_VERSION = 2
