"""The estimators, each with its criteria."""
