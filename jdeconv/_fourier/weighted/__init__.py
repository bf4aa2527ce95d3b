"""The weighted kernel density estimator of Hazelton and Turlach (2009)."""
