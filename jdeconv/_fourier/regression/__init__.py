"""Fourier estimators of E(Y | X = x), and their criteria."""
