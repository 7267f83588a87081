"""Text and tables as people save them, for logs and feature files alike."""
