"""The terms of a collaboration, and the encoding that they fix."""
