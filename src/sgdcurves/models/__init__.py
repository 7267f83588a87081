"""What is learned: each model's settings, update rule, observables and theory."""
