"""The likelihood estimators, and the mesh, bins, solver and smoothing prior that they share."""
