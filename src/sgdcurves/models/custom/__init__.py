"""An update rule of the user's own."""
