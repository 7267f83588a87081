"""The two-layer network of Veiga et al."""
