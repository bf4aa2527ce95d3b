"""The constants of the likelihood fits that were set by simulation. They are free of units."""

CURVE = {
    "log_weights": [-0.75, -1.6, -0.36, 0.0, 1.39, 0.92],
    "binary": 0.5,
    "log_spreads": [1.1, 0.79, 0.69, 0.59, 0.69, 0.69, 0.0],
    "variance": [0.0, 0.0],
    "follow": 0.8,
    "guard": [-3.0, 1.5, 1.0, 1.5],
}
