"""Conveniences around the estimators: groups, intervals, scales and plots."""
