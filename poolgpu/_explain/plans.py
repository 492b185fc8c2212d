"""What `explain` returns."""

import dataclasses
from typing import NamedTuple

import torch

_MOST_LINES = 8


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What a call would do. Printing it shows why that engine, and each variant, was taken."""

    output_shape: torch.Size
    backend: str
    """The engine that the call takes under the present setting, such as `"torch"`."""
    shaders: tuple[str, ...]
    """A name for each forward pass under the `webgpu` backend."""
    workspace_bytes: int
    """An upper bound on the device memory that the call takes beyond its input and output."""
    _reasons: tuple[str, ...]
    _resident_bytes: int = 0

    @property
    def calls(self) -> tuple["Explanation", ...]:
        """The plan of each call of poolgpu, in order."""
        return (self,)

    def details(self) -> str:
        """The long text, which also says why each other variant was refused."""
        head = (
            f"output {tuple(self.output_shape)}, {self.workspace_bytes:,} bytes of workspace, "
            f"{len(self.shaders)} pass{'' if len(self.shaders) == 1 else 'es'}"
        )
        return "\n".join((head, *self._reasons))

    def __repr__(self) -> str:
        # A shader that the driver refused is news, unlike one that does not suit the call.
        lines = self.details().splitlines()
        lines = [line for line in lines if "  refused " not in line or "the driver" in line]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = ["... details() has the rest"]
        return "\n".join(lines)


class Call(NamedTuple):
    """One pooling call of a model."""

    title: str
    """Where in the model it is, its function and its shapes."""
    plan: Explanation | None
    """None if the call is left to torch."""


@dataclasses.dataclass(frozen=True, repr=False)
class ModelExplanation(Explanation):
    """What the pooling of a model would do. Printing it shows a line for each call."""

    _calls: tuple[Call, ...] = ()

    @property
    def calls(self) -> tuple[Explanation, ...]:
        return tuple(plan for _, plan in self._calls if plan)

    def details(self) -> str:
        texts = [f"{at}\n{plan.details()}" for at, plan in self._calls if plan]
        return "\n\n".join([repr(self), *texts])

    def __repr__(self) -> str:
        return "\n".join(f"{at}, {_summary(plan)}" for at, plan in self._calls) or "no pooling"


def _summary(plan: Explanation | None) -> str:
    if plan is None:
        return "left to torch"
    shaders = ", ".join(dict.fromkeys(plan.shaders)) if plan.backend == "webgpu" else ""
    return f"backend {plan.backend}{shaders and f' ({shaders})'}"
