"""Regression coefficients, corrected for the error in one predictor. Start with `glm.py`."""
