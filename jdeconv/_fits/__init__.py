"""What estimators return: distributions and curves."""
