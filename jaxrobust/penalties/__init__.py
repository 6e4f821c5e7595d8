"""Penalties: the value, slope and proximal map of each.

A penalty is a shape, and its strength ``lam`` is an argument. Subclass `Penalty` to add one.
"""

from jaxrobust.penalties._base import Penalty
from jaxrobust.penalties._bridge import Bridge
from jaxrobust.penalties._convex import ElasticNet, Lasso, Ridge
from jaxrobust.penalties._entropy import EWL, EWR, EntropyWeighted, ewl_min_gamma, ewr_max_lam
from jaxrobust.penalties._folded import MCP, SCAD

__all__ = [
    "EWL",
    "EWR",
    "MCP",
    "SCAD",
    "Bridge",
    "ElasticNet",
    "EntropyWeighted",
    "Lasso",
    "Penalty",
    "Ridge",
    "ewl_min_gamma",
    "ewr_max_lam",
]
