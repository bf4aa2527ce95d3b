"""The classical estimators, which work on the spectrum of a summary, with their criteria."""
