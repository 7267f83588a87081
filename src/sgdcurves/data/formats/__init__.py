"""One reader for each kind of feature file."""
