"""Reading files of features and labels."""
