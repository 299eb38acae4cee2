"""eranos in a browser: local pages over the public functions, with work kept in a folder."""
