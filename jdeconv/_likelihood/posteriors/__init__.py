"""The distribution of X in each row, given its measurement and a fitted prior."""
