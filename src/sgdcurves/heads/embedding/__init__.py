"""Turning images and texts into features."""
