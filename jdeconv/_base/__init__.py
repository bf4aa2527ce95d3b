"""Pytrees, statuses, input conversion and numerical tools that every layer uses."""
