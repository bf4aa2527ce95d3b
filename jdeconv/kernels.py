"""Kernels, defined by their Fourier transforms."""

from jdeconv._laws.kernels import BandLimited, Gaussian, Kernel, Sinc

__all__ = ["BandLimited", "Gaussian", "Kernel", "Sinc"]
