"""Starting runs, driving the compiled loops and measuring on the way."""
