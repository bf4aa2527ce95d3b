"""Optimisers, with their derivative rules."""
