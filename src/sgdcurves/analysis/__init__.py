"""Statements about results."""
