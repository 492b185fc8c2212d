"""torch in float64 as the source of the expected numbers, for calls that torch has."""

import numpy as np
import torch
import torch.nn.functional as F

from poolgpu.testing._arrays import plainly_strided, to_numpy
from poolgpu.testing._reducers.cells import Expected


def expected_by_torch(name, problem, x, arguments, reference):
    """`reference` with torch's values, indices and gradients in place of its own.

    The error bounds stay. So do the reference's numbers in the three places where torch's are not
    the rule, each marked below.
    """
    arguments = {key: plainly_strided(value) for key, value in arguments.items()}
    samples = arguments.get("_random_samples")
    if samples is not None:
        arguments["_random_samples"] = samples.double()
    x = plainly_strided(x.detach().double()).requires_grad_()
    result = getattr(F, name)(x, **arguments)
    output, indices = result if isinstance(result, tuple) else (result, None)
    assert tuple(output.shape) == problem.output_shape, "the reference disagrees with torch"

    # Where unpooling's indices repeat, torch's threads race to write, and it gives the overwritten
    # values a gradient too.
    if problem.reducer == "unpool" and _repeats(problem, arguments["indices"]):
        return reference

    # torch gives a window with no real cell the index of some other cell, and a gradient there.
    empty = np.zeros(output.shape, bool) if reference.indices is None else reference.indices < 0
    if indices is not None:
        indices = np.where(empty, -1, to_numpy(indices))

    def backward(gradient):
        (ours,) = reference.backward(gradient)
        if empty.any():
            return (ours,)
        (theirs,) = torch.autograd.grad(output, x, plainly_strided(torch.from_numpy(gradient)))
        theirs = to_numpy(theirs)
        if problem.reducer == "lp":
            # Its Lp gradient is not finite at a zero sum, at a zero cell when p < 1, or at a NaN
            # that no window holds.
            theirs = np.where(np.isfinite(theirs), theirs, ours.value)
        return (ours._replace(value=theirs),)

    value = to_numpy(output).astype(reference.output.value.dtype)
    return Expected(reference.output._replace(value=value), backward, indices)


def _repeats(problem, indices):
    ranked = np.sort(problem.to_planes(to_numpy(indices)), axis=1)
    return bool((ranked[:, 1:] == ranked[:, :-1]).any())
