"""From releases to evidence, and from a posterior to figures that people can read."""
