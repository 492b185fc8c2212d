"""A call under Dynamo, which puts it in the graph whole, as it cannot trace a `Function`'s `jvp`.

A graph node's arguments cannot be nested named tuples, so those cross as plain ones.
"""

from typing import Any

import torch
from torch import Tensor

from poolgpu._backends import choice
from poolgpu._dispatch import routes
from poolgpu._reducers import Norm, Numbering
from poolgpu._window import Axis, Window

Plain = tuple[Any, ...]


def select(
    x: Tensor,
    window: Window,
    pick: str,
    mask: Tensor | None,
    starts: Tensor | None,
    numbering: Numbering | None,
    *hints: Any,
) -> tuple[Tensor, Tensor | None]:
    fields = None if numbering is None else (*numbering,)
    found = _select(choice.current(), x, _plain(window), pick, mask, starts, fields, *hints)
    return found[0], None if numbering is None else found[1]


def total(x: Tensor, window: Window, *rest: Any) -> Tensor:
    return _total(choice.current(), x, _plain(window), *rest)


def norm(x: Tensor, window: Window, norm: Norm, *rest: Any) -> Tensor:
    return _norm(choice.current(), x, _plain(window), (*norm,), *rest)


def unpool(*arguments: Any) -> Tensor:
    return _unpool(choice.current(), *arguments)


def _plain(window: Window) -> Plain:
    axes, *rest = window
    return (tuple([(*axis,) for axis in axes]), *rest)


def _window(plain: Plain) -> Window:
    return Window(tuple(Axis(*axis) for axis in plain[0]), *plain[1:])


@torch.compiler.allow_in_graph
def _select(
    backend: str,
    x: Tensor,
    window: Plain,
    pick: Any,
    mask: Tensor | None,
    starts: Tensor | None,
    fields: Plain | None,
    *hints: Any,
) -> tuple[Tensor, ...]:
    numbering = None if fields is None else Numbering(*fields)
    values, indices = routes.select(
        backend, x, _window(window), pick, mask, starts, numbering, *hints
    )
    return (values,) if indices is None else (values, indices)


@torch.compiler.allow_in_graph
def _total(backend: str, x: Tensor, window: Plain, *rest: Any) -> Tensor:
    return routes.total(backend, x, _window(window), *rest)


@torch.compiler.allow_in_graph
def _norm(backend: str, x: Tensor, window: Plain, norm: Plain, *rest: Any) -> Tensor:
    return routes.norm(backend, x, _window(window), Norm(*norm), *rest)


@torch.compiler.allow_in_graph
def _unpool(*arguments: Any) -> Tensor:
    return routes.unpool(*arguments)
