"""Reading and preparing the user's features."""
