"""The three questions: simulate, solve and asymptote."""
