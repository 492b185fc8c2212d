"""Which bits of which words hold a run of neighbouring elements."""

from collections.abc import Sequence
from typing import NamedTuple

from poolgpu.shaders._problem import Format


class View(NamedTuple):
    """An operand as one shader binds it. A word is what one load or store moves."""

    name: str
    format: Format
    word_bits: int
    is_packed: bool = False
    """Whether a uniform gives the width of its elements, which the shader handles as u32."""
    is_shared: bool = False
    """Whether several threads store to one word. They set its bits atomically, from zero."""
    is_paired: bool = False
    """Whether its words of 64 bits are loaded two at a time. A row may start in mid-pair."""

    @property
    def per_word(self) -> int:
        return self.word_bits // self.format.bits

    @property
    def shift(self) -> int:
        """Shifting a column right by this gives its word."""
        return self.per_word.bit_length() - 1

    def element(self, word: str, at: int) -> str:
        """WGSL for element number `at` of `word`, which is a `vec4<u32>`."""
        bits = self.format.bits
        if bits >= 128:
            return word
        lane, offset = divmod(at * bits, 32)
        if bits >= 32:
            return f"{word}.{'xyzw'[lane : lane + bits // 32]}"
        return f"({word}.{'xyzw'[lane]} >> {offset}u) & {2**bits - 1:#x}u"

    def word(self, elements: Sequence[str]) -> str:
        """WGSL for the `vec4<u32>` that holds `elements`, which fill one word."""
        bits = self.format.bits
        if bits == 256:
            return elements[0]
        lanes: list[str] = []
        for at, element in enumerate(elements):
            if offset := at * bits % 32:
                lanes[-1] += f" | ({element} << {offset}u)"
            else:
                lanes.append(element)
        lanes += ["0u"] * (4 - self.word_bits // 32)
        return f"vec4({', '.join(lanes)})"


def _from_pairs(view: View, row: str, word: int, first: int, statements: dict[str, str]) -> str:
    """WGSL for a `word`, given the `first` that is read. It adds the loads to `statements`."""
    start = f"{view.name}_start"
    index = f"{view.name}_index({row}, (column >> {view.shift}u) + {first})"
    statements[start] = f"let {start} = i32({index});"
    halves = []
    for pair, half in (divmod(word - first + is_odd, 2) for is_odd in (0, 1)):
        name = f"{view.name}_pair{pair}"
        statements[name] = f"let {name} = {view.name}_pair(({start} >> 1u) + {pair});"
        halves.append(f"{name}.{'zw' if half else 'xy'}")
    return f"vec4(select({halves[0]}, {halves[1]}, ({start} & 1) == 1), 0u, 0u)"


def load_records(
    record: str, views: Sequence[View], row: str, offsets: Sequence[int], align: int, phase: int = 0
) -> tuple[str, list[str]]:
    """WGSL that loads each word once, and the expression of a `record` at each of the `offsets`.

    A record has one element of each view. Offsets count from `column`, which must be `phase` past a
    multiple of `align`. If a view's words do not divide `align`, an element's place in its word is
    unknown, and each is loaded on its own.
    """
    statements: dict[str, str] = {}

    def element(view: View, offset: int) -> str:
        if align % view.per_word:
            return f"{view.name}_at({row}, column + {offset})"
        word, at = divmod(offset + phase % view.per_word, view.per_word)
        name = f"{view.name}{word}"
        load = f"{view.name}_word({row}, (column >> {view.shift}u) + {word})"
        if view.is_paired:
            first = (min(offsets) + phase % view.per_word) // view.per_word
            load = _from_pairs(view, row, word, first, statements)
        statements[name] = f"let {name} = {load};"
        return view.element(name, at)

    fields = [[element(view, offset) for offset in offsets] for view in views]
    records = [f"{record}({', '.join(own[at] for own in fields)})" for at in range(len(offsets))]
    return "\n".join(statements.values()), records


def result_words(view: View, count: int) -> list[str]:
    """WGSL for the words that hold the view's part of `results`, an array of `count`."""
    elements = [f"results[{at}].{view.name}" for at in range(count)]
    return [view.word(elements[at : at + view.per_word]) for at in range(0, count, view.per_word)]
