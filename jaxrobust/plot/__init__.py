"""Matplotlib figures. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from jaxrobust.plot._paths import coefficients, grid, thresholding

__all__ = ["coefficients", "grid", "thresholding"]
