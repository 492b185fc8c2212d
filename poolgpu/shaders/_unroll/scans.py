"""How one step of a scan combines its head, core and tail."""

from collections.abc import Sequence
from typing import NamedTuple

from poolgpu.shaders._unroll.program import Program


class Block(NamedTuple):
    """The head or the tail of a scan's step."""

    cells: tuple[int, ...]
    """Which of the block's cells hold a source. Those sources are neighbours."""
    phase: int
    """How far the first source lies past the start of a word."""


class Scan(NamedTuple):
    results: int
    stride: int
    advance: int
    """The sources in a block."""
    head: Block
    tail: Block
    slots: int
    """The cores under way at a time."""
    opening: int
    """How many of a tail's last cells begin a core."""

    @property
    def block(self) -> int:
        return self.results * self.stride


class Tail(NamedTuple):
    whole: str
    opening: str


def _cells(name: str, block: Block, lane: int, start: int, stop: int) -> list[str]:
    return [f"{name}{cell}_{lane}" for cell in block.cells if start <= cell < stop]


def scan_tails(program: Program, scan: Scan, lanes: Sequence[int]) -> list[Tail]:
    """What each lane's tail adds to the cores."""
    tails = []
    for lane in lanes:
        whole = program.prefix(_cells("tail", scan.tail, lane, 0, scan.block))
        last = _cells("tail", scan.tail, lane, scan.block - scan.opening, scan.block)
        tails.append(Tail(whole, program.prefix(last)))
    return tails


def scan_windows(program: Program, scan: Scan, lanes: Sequence[int]) -> list[list[str]]:
    """Each result's state in each lane."""

    def window(start: int, lane: int) -> str:
        head = program.suffix(
            [*_cells("head", scan.head, lane, start, scan.block), f"core0_{lane}"]
        )
        tail = _cells("tail", scan.tail, lane, 0, start)
        return program.call("combine", head, program.prefix(tail)) if tail else head

    return [[window(at * scan.stride, lane) for lane in lanes] for at in range(scan.results)]
