"""How X depends on exact covariates, and on the size of each row's error.

    X = the point mass, with odds exp(o(z)), or else    link X = shift(z) + scale(z) link E

`screen` and `plugged_in` decide whether X may follow the size. `fitting` finds the `Trend` under a
simple law for E. `residuals` turns the evidence about X into evidence about E, whose density is
fitted as any other, and `conditional` moves that density back. `estimate` joins these steps.
"""
