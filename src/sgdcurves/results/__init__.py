"""Results: building, saving, averaging and drawing them."""
