"""Forecasts from training logs. Nothing here imports the simulation or the heads."""
