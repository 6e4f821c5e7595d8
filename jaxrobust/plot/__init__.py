"""Matplotlib figures. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from jaxrobust.plot._boolean import histogram, phase_diagram, sensitivity, spectrum
from jaxrobust.plot._paths import coefficients, grid, thresholding

__all__ = [
    "coefficients",
    "grid",
    "histogram",
    "phase_diagram",
    "sensitivity",
    "spectrum",
    "thresholding",
]
