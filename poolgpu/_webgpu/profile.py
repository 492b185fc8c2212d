"""A *profile* is what `python -m poolgpu tune` measured on one adapter. This is its stored form.

Stored files must open in every later release: add keys, and never change or drop one.
"""

import functools
import hashlib
import json
import reprlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from poolgpu._webgpu.device import AdapterInfo
from poolgpu._webgpu.speeds import Speed
from poolgpu.shaders._tuning import CHOICES

FORMAT = 1
_SLOWEST = 1e12
"""No speed is past this many nanoseconds. The bound keeps every estimate finite."""
_KINDS: dict[type, str] = {dict: "an object", str: "a string"}

Table = tuple[tuple[str, int], ...]
"""Knobs of the planner's `Tuning`, each with its value."""


class Identity(NamedTuple):
    """An adapter, as another process can know it again."""

    name: str
    backend: str
    driver: str

    @classmethod
    def of(cls, adapter: AdapterInfo) -> "Identity":
        return cls(adapter.name, adapter.backend, adapter.driver)


class Profile(NamedTuple):
    adapter: Identity
    shaders: str
    """The `generation` that was measured."""
    table: Table = ()
    speed: Speed | None = None


class DamagedError(ValueError):
    """The bytes are no profile."""


@functools.cache
def generation() -> str:
    """A digest of the shaders, their planner and the rates' names, so it changes when they do."""
    digest = hashlib.sha256(repr(Speed._fields).encode())
    for source in _sources(resources.files("poolgpu.shaders")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _sources(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith((".py", ".wgsl")):
            yield entry


def encode(profile: Profile) -> bytes:
    stored = {
        "format": FORMAT,
        "adapter": profile.adapter._asdict(),
        "shaders": profile.shaders,
        "table": dict(profile.table),
        "speed": profile.speed and profile.speed._asdict(),
    }
    return (json.dumps(stored, indent=1) + "\n").encode()


def decode(data: bytes) -> Profile:
    """Another generation may have had other knobs and speeds, so its figures are left out."""
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"it is not JSON ({error})") from None
    if not isinstance(stored, dict):
        raise _broken("the whole", "an object", stored)
    if not _is_among(stored.get("format"), (FORMAT,)):
        raise _broken("format", str(FORMAT), stored.get("format"))
    adapter = _field(stored, "adapter", dict)
    identity = Identity(*(_field(adapter, key, str) for key in Identity._fields))
    profile = Profile(identity, _field(stored, "shaders", str))
    if profile.shaders != generation():
        return profile
    speed = None if stored.get("speed") is None else _speed(_field(stored, "speed", dict))
    return profile._replace(table=_table(_field(stored, "table", dict)), speed=speed)


def _table(stored: dict[str, Any]) -> Table:
    for knob, value in stored.items():
        if knob not in CHOICES:
            raise _broken("a knob", f"one of {', '.join(CHOICES)}", knob)
        if not _is_among(value, CHOICES[knob]):
            raise _broken(knob, f"one of {', '.join(map(str, CHOICES[knob]))}", value)
    return tuple(stored.items())


def _speed(stored: dict[str, Any]) -> Speed:
    for key in Speed._fields:
        value: Any = stored.get(key)
        if type(value) not in (int, float) or not 0 <= value <= _SLOWEST:
            raise _broken(key, f"a number from 0 to {_SLOWEST:g}", value)
    return Speed(*(float(stored[key]) for key in Speed._fields))


def _is_among(value: object, choices: tuple[int, ...]) -> bool:
    return type(value) is int and value in choices


def _field(stored: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(stored.get(key), kind):
        raise _broken(key, _KINDS[kind], stored.get(key))
    return stored[key]


def _broken(what: str, rule: str, value: object) -> DamagedError:
    found = "nothing" if value is None else reprlib.repr(value)
    return DamagedError(f"{what} must be {rule}, got {found}")
