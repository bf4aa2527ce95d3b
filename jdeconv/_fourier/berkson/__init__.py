"""Estimators for the Berkson model, X = W + U with U independent of W."""
