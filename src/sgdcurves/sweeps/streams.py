"""The version of the random streams, which is a part of every stored run's key."""

# Raise it with any change that alters the numbers or the variables that a seed gives, so that no
# sweep mixes stored runs with new ones. tests/sweeps/test_streams.py notices such changes.
STREAM_VERSION = 1
