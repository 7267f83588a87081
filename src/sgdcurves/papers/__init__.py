"""Each figure of both papers, and of ours, as a short recipe with its claims."""
