"""Reading tables, under one rule: adding or removing a row never changes how another is read."""
