"""What a collaboration would give, from the study and row counts alone."""
