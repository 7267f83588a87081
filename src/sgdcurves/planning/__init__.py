"""Searching for the best optimiser settings for a horizon."""
