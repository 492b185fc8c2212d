"""How elements lie in a device buffer."""

from typing import Literal, NamedTuple

from poolgpu._ops.geometry.window import ceil_div

ROW_ALIGNMENT_BITS = 64


class Format(NamedTuple):
    """An element type, named as in torch."""

    name: str
    bits: int
    kind: Literal["float", "signed", "unsigned", "opaque"]
    infinity: int = 0
    """The bits of positive infinity, for a float."""

    @property
    def raw(self) -> str:
        """The WGSL type that holds an element's bits."""
        return {64: "vec2<u32>", 128: "vec4<u32>", 256: "Word256"}.get(self.bits, "u32")

    @property
    def per_word(self) -> int:
        """The elements in 64 bits, the unit of loads and stores."""
        return max(1, ROW_ALIGNMENT_BITS // self.bits)

    def pitch(self, width: int) -> int:
        """The elements from the start of one row of `width` to the next.

        Rows start on a word, so that shaders move whole words and no two threads share one.
        """
        return ceil_div(width, self.per_word) * self.per_word


FORMATS = {
    format.name: format
    for format in (
        Format("float16", 16, "float", 0x7C00),
        Format("bfloat16", 16, "float", 0x7F80),
        Format("float32", 32, "float", 0x7F80_0000),
        Format("float64", 64, "float", 0x7FF0_0000_0000_0000),
        Format("bool", 8, "unsigned"),
        *(Format(f"int{bits}", bits, "signed") for bits in (8, 16, 32, 64)),
        *(Format(f"uint{bits}", bits, "unsigned") for bits in (8, 16, 32, 64)),
        *(Format(f"carry{bits}", bits, "opaque") for bits in (32, 64, 128, 256)),
    )
}


class Array(NamedTuple):
    """A buffer's contents: `rows` of `width` elements, each row at the format's pitch."""

    format: Format
    rows: int
    width: int
    band: int = 0
    """For workspace: wide rows are cut into bands of so many columns, which lie one after another.
    A walk down a band then reads memory in order."""

    @property
    def is_cut(self) -> bool:
        return 0 < 4 * self.band < self.width

    @property
    def pitch(self) -> int:
        return self.band if self.is_cut else self.format.pitch(self.width)

    @property
    def band_pitch(self) -> int:
        """The elements from one band to the next. An odd count of rows spreads them in a cache."""
        return self.band * (self.rows | 1 if self.is_cut else 1)

    @property
    def nbytes(self) -> int:
        if self.is_cut:
            return ceil_div(self.width, self.band) * self.band_pitch * self.format.bits // 8
        return self.rows * self.pitch * self.format.bits // 8
