"""Counts the 128-byte lines that a *warp*, 32 neighbouring threads, touches in each load and store.

The plan runs with shaders that log their addresses. A GPU runs a warp's threads in lockstep, so one
instruction serves those of them that came to it by the same branches and loop turns. Each thread
keeps a hash of that path, and logs it beside the address.
"""

import contextlib
import re
from typing import NamedTuple
from unittest import mock

import numpy as np

from poolgpu._engines.webgpu.device import CompileError, Job, get_device
from tests.engines.webgpu.device.support import as_words

WARP, LINE_BYTES = 32, 128
_WARPS = 61
"""About so many of each dispatch are logged, evenly spread."""
_LONGEST = 1024
"""The accesses that are logged for one thread."""

# A statement that reads or writes an array. `parts/arrays.wgsl` has them all.
_ACCESS = re.compile(r"^ *(return)?.*?\b(\w+)_data\[(.*?)\].*$", re.MULTILINE)
_ARRAY = re.compile(r"(\w+)_data: array<(?:atomic<)?Word(\d+)>")
_BLOCK = re.compile(
    r"^(?P<indent> +)(?P<head>(?:if|for|while) .*\{)\n"
    r"(?P<body>(?:.*\n)*?)(?P=indent)\}\n",
    re.MULTILINE,
)
_LOGGING = """
@group(0) @binding({binding}) var<storage, read_write> log: array<vec4<u32>>;
var<private> path: u32;
var<private> log_at: u32;
var<private> log_end: u32;

fn hashed(before: u32, step: u32) -> u32 {{
    let mixed = (before + step + 1u) * 0x9e3779b1u;
    return mixed ^ (mixed >> 15u);
}}

// The first entry gives the distance between two logged warps, and the grid's width in threads.
fn start_log(id: vec3<u32>) {{
    let thread = id.y * log[0].y + id.x;
    let warp = thread / {warp}u;
    log_at = 1u + (warp / log[0].x * {warp}u + thread % {warp}u) * {longest}u;
    log_end = select(0u, log_at + {longest}u, warp % log[0].x == 0u);
}}

fn note(index: u32, bytes: u32, is_store: u32) {{
    path = hashed(path, 0u);
    if log_at < log_end {{
        log[log_at] = vec4(path, index, bytes, is_store);
    }}
    log_at++;
}}
"""


class Touched(NamedTuple):
    """Totals over a dispatch's loads, or its stores, estimated from the logged warps."""

    instructions: float = 0
    lines: float = 0
    fewest: float = 0
    """The lines that would hold the same words, were they side by side."""

    def __add__(self, other):
        return Touched(*(own + more for own, more in zip(self, other, strict=True)))


class Traffic(NamedTuple):
    loads: Touched
    stores: Touched


def _with_paths(source):
    """Each turn of a block hashes `path` anew, and after the block all threads agree again."""

    def followed(block):
        indent, head, body = block["indent"], block["head"], block["body"]
        if re.search(r"\breturn\b", body):
            return f"{indent}{head}\n{_with_paths(body)}{indent}}}\n"
        return (
            f"{{ let path_before = path; var path_turn = 1u; {head}\n"
            f"path = hashed(path_before, path_turn); path_turn++;\n"
            f"{_with_paths(body)}}} path = hashed(path_before, 0u); }}\n"
        )

    return _BLOCK.sub(followed, source)


def logging(source, binding):
    """The shader, with its accesses logged in one more buffer. Those of tallies are left out."""
    bits = dict(_ARRAY.findall(source))

    def noted(access):
        statement, is_load, name, index = access[0], *access.groups()
        if name not in bits:
            return statement
        return f"note({index}, {int(bits[name]) // 8}u, {int(not is_load)}u); {statement}"

    source = _ACCESS.sub(noted, _with_paths(source))
    source = re.sub(r"(?m)^fn main\(.*\{$", r"\g<0> start_log(id);", source)
    return source + _LOGGING.format(binding=binding, warp=WARP, longest=_LONGEST)


def _touched(accesses, weight):
    """`accesses` has a row for each: a number for its instruction, its word, and a word's bytes."""
    instructions, own = np.unique(accesses[:, 0], return_inverse=True)
    _, words, sizes = accesses.T
    lines = np.unique(own << 32 | words * sizes // LINE_BYTES)
    _, distinct = np.unique(own << 32 | words, return_index=True)
    fewest = np.ceil(np.bincount(own[distinct], sizes[distinct]) / LINE_BYTES).sum()
    return Touched(weight * len(instructions), weight * len(lines), weight * fewest)


def _traffic(log, weight):
    entries = as_words(log).numpy().view(np.uint32).reshape(-1, 4)[1:]
    (places,) = entries[:, 2].nonzero()
    paths, words, sizes, is_store = entries[places].astype(np.int64).T
    accesses = np.stack([places // (WARP * _LONGEST) << 32 | paths, words, sizes], 1)
    return Traffic(*(_touched(accesses[is_store == kind], weight) for kind in (0, 1)))


@contextlib.contextmanager
def counting():
    """Gives a list that, at the end, gets the `Traffic` of each dispatch made inside."""
    found, logs, dispatch = [], [], Job.dispatch

    def logged(job, source, buffers, uniforms, groups, work):
        width = groups[0] * int(re.search(r"const WORKGROUP = (\d+)", source)[1])
        warps = -(-width * groups[1] // WARP)
        apart = _prime_from(warps // _WARPS)  # So that they do not all lie in the same columns.
        sampled = -(-warps // apart)

        def fill(memory):
            memory.zero_().numpy().view(np.uint32)[:2] = apart, width

        log = job.keep(job.upload(16 * (1 + sampled * WARP * _LONGEST), fill))
        try:
            dispatch(
                job, logging(source, len(buffers) + 1), [*buffers, log], uniforms, groups, work
            )
        except CompileError as error:  # The engine would plan the same shader again, without end.
            raise RuntimeError(f"a shader does not compile with its log: {error}") from None
        logs.append((log, warps / sampled))

    with mock.patch.object(Job, "dispatch", logged):
        yield found
    for log, weight in logs:
        found.append(_traffic(get_device().run(lambda job, log=log: job.read(log)[0]), weight))


def _prime_from(least):
    number = max(least, 1)
    while any(number % factor == 0 for factor in range(2, int(number**0.5) + 1)):
        number += 1
    return number
