"""How elements lie in a device buffer."""

from typing import Literal, NamedTuple

from poolgpu._ops.geometry.window import ceil_div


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
        return max(1, 64 // self.bits)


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
    """A buffer's contents: `rows` of `width` elements."""

    format: Format
    rows: int
    width: int

    @property
    def pitch(self) -> int:
        """The elements from one row to the next. Rows start on a word, so none is in two rows."""
        return ceil_div(self.width, self.format.per_word) * self.format.per_word

    @property
    def nbytes(self) -> int:
        return self.rows * ceil_div(self.width * self.format.bits, 64) * 8
