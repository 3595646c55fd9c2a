"""Statistics that the default rule, the edge tests and comparisons share."""
