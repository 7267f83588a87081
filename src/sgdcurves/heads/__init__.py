"""Classifiers on frozen features. Nothing here imports the simulation or the forecasts."""
