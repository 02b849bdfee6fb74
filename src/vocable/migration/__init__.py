"""Translating the configs and flags of other projects' trainers into Vocable's settings."""
