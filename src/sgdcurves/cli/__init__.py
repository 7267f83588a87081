"""The entry point, and the flags and output that commands share. Each subject has its commands."""
