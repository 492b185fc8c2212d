"""Chooses shader variants and cuts work to size. A pure function of a problem and the limits."""

from poolgpu._plan.passes import Pass
from poolgpu._plan.planner import WORKSPACE_BINDINGS, Choice, Plan, plan
from poolgpu._plan.split import Piece, narrowed, pieces

__all__ = [
    "WORKSPACE_BINDINGS",
    "Choice",
    "Pass",
    "Piece",
    "Plan",
    "narrowed",
    "pieces",
    "plan",
]
