"""`explain`. Pickled plans name their classes in this package, so those must stay."""

from poolgpu._explain.entry import explain
from poolgpu._explain.plans import Explanation, ModelExplanation

__all__ = ["Explanation", "ModelExplanation", "explain"]

Explanation.__module__ = ModelExplanation.__module__ = __name__
