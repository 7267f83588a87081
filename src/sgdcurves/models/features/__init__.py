"""A softmax head on the user's rows."""
