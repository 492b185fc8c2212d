"""The three things that our shaders may do beyond WGSL. Each is resolved in their text.

- `@unroll for (var i = A; i < B; i++) {` repeats its body with each number in place of `i`. It may
  also count down, with `i >= B; i--`. `A` and `B` are sums of numbers and integer `const`s.
- `@default` before a function or an alias drops it if the shader has another of that name.
- A function that `main` never reaches is dropped, so it may use arrays that this pass lacks.
"""

import re

_COMMENT = re.compile(r"^ *//.*\n| *//.*", re.MULTILINE)
_DECLARED = re.compile(r"^(?:fn|alias|struct) (\w+)", re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?://.*\n)*(?P<default>@default )?"
    r"(?:alias (?P<alias>\w+).*\n|fn (?P<function>\w+)(?:.*\{\}\n|.*\n(?:.*\n)*?\}\n))\n?",
    re.MULTILINE,
)
_CALL = re.compile(r"\b(\w+)\(")
_CONSTANT = re.compile(r"^const (\w+) = (.*);", re.MULTILINE)
_LOOP = re.compile(
    r"^(?P<indent> *)@unroll for \(var (?P<counter>\w+) = (?P<start>[^;]+); "
    r"\w+ (?P<test><|>=) (?P<bound>[^;]+); .*\n(?P<body>(?:.*\n)*?)(?P=indent)\}\n",
    re.MULTILINE,
)


def indented(source: str) -> str:
    """A macro does not know how deep it is called, so the text is indented afterwards."""
    lines, depth = [], 0
    for line in map(str.strip, source.splitlines()):
        depth -= line.startswith(("}", ")"))
        lines.append("    " * depth + line if line else "")
        depth += line.endswith(("{", "(")) and not line.startswith("//")
    return "\n".join(lines) + "\n"


def preprocess(source: str) -> str:
    """Plain WGSL from `source`, which must be `indented`."""
    constants = dict(_CONSTANT.findall(source))
    return _unrolled(_without_unused(source), constants)


def _without_unused(source: str) -> str:
    """Drops the defaults that the shader replaces, and then the functions that nothing calls."""
    declared = set(_DECLARED.findall(source))
    source = _DEFINITION.sub(
        lambda d: "" if d["default"] and (d["alias"] or d["function"]) in declared else d[0], source
    ).replace("@default ", "")
    bodies = {found["function"]: found[0] for found in _DEFINITION.finditer(source)}
    reached, pending = set(), {"main"}
    while pending:
        name = pending.pop()
        reached.add(name)
        calls = _CALL.findall(_COMMENT.sub("", bodies[name]))
        pending |= (bodies.keys() & calls) - reached
    return _DEFINITION.sub(lambda d: d[0] if d["alias"] or d["function"] in reached else "", source)


def _unrolled(source: str, constants: dict[str, str]) -> str:
    def value(expression: str) -> int:
        total = 0
        for term in expression.replace(" - ", " + -").split(" + "):
            name = term.removeprefix("-")
            size = value(constants[name]) if name in constants else int(name)
            total += size if term == name else -size
        return total

    def repeated(loop: re.Match[str]) -> str:
        start, bound, indent = value(loop["start"]), value(loop["bound"]), loop["indent"]
        turns = range(start, bound) if loop["test"] == "<" else range(start, bound - 1, -1)
        body = _COMMENT.sub("", loop["body"])
        if re.search(rf"^{indent}    (let|var|const) ", body, re.MULTILINE):
            body = f"{indent}{{\n{body}{indent}}}\n"  # Each turn declares its own names.
        else:
            body = re.sub(r"(?m)^    ", "", body)
        pieces = re.split(rf"(?<![.\w]){loop['counter']}\b", body)
        return _unrolled("".join(str(turn).join(pieces) for turn in turns), constants)

    return _LOOP.sub(repeated, source)
