"""Draft a study from public example rows, or from a REDCap data dictionary."""
