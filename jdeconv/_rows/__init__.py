"""The rows of a data set: checked, aligned, and visited in chunks."""
