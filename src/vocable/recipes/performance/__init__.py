"""The performance recipe."""
