"""Measurements of speed and quality. They are not part of the package."""
