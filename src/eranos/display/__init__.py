"""A table or a plot of one result."""
