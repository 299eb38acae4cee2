"""Attack the release mechanisms on neighboring tables."""
