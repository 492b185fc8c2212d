"""Saves the pooling entries of torch's OpInfo database.

Call it in a process of its own: importing the database changes torch's global settings.
"""

import os
import random

import torch

_OTHER_FLOATS = {torch.float16, torch.bfloat16, torch.float64}


def _plain(sample):
    return sample.input, tuple(sample.args), dict(sample.kwargs)


def read_entries(whole):
    """For each function, lists of (input, args, kwargs): all of them, or a seeded part."""
    from torch.testing._internal.common_methods_invocations import op_db

    rng, entries = random.Random(0), {}
    for op in op_db:
        if not (op.name.startswith("nn.functional.") and "pool" in op.name):
            continue
        name = op.name.removeprefix("nn.functional.")
        entry = entries.setdefault(name, {"float32": [], "others": [], "errors": []})
        others = sorted({*op.supported_dtypes("cpu"), *_OTHER_FLOATS} - {torch.float32}, key=str)
        for dtype in [torch.float32, *(others if whole else [rng.choice(others)])]:
            samples = [_plain(sample) for sample in op.sample_inputs("cpu", dtype)]
            key, part = ("float32", 20) if dtype == torch.float32 else ("others", 5)
            entry[key] += samples if whole else rng.sample(samples, min(part, len(samples)))
        if op.error_inputs_func:
            entry["errors"] += [_plain(error.sample_input) for error in op.error_inputs("cpu")]
    return entries


def save(file):
    torch.save(read_entries(os.environ.get("POOLGPU_TEST_FULL") == "1"), file)
