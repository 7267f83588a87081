"""Vector maths, random variates and the compiled loops. They know no model."""
