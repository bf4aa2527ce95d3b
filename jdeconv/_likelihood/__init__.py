"""The likelihood estimators: evidence from the rows, priors for X, and one solver."""
