"""The joint density of several variables: a normal mixture. Start with `density.py`."""
