"""From rows to a fixed-size summary, and its Fourier transforms."""
