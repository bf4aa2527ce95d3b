"""Saving and loading. `kinds.py` is the format, and docs/files.md describes it."""
