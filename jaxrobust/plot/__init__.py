"""Matplotlib figures. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from jaxrobust.plot._boolean import histogram, phase_diagram, sensitivity, spectrum
from jaxrobust.plot._paths import coefficients, grid, thresholding
from jaxrobust.plot._selection import cv_curve, cv_surface, frequencies

__all__ = [
    "coefficients",
    "cv_curve",
    "cv_surface",
    "frequencies",
    "grid",
    "histogram",
    "phase_diagram",
    "sensitivity",
    "spectrum",
    "thresholding",
]
