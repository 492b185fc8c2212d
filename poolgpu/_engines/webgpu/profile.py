"""A *profile* is what `python -m poolgpu tune` measured on one adapter. This is its stored form.

Stored files must open in every later release: add keys, and never change or drop one.
"""

import json
import re
import reprlib
from typing import Any, NamedTuple, TypeVar

from poolgpu._engines.webgpu.costs import Speed
from poolgpu._engines.webgpu.device import AdapterInfo
from poolgpu.shaders._tuning import CHOICES

FORMAT = 1
_SLOWEST = 1e12
"""No speed is past this many nanoseconds. The bound keeps every estimate finite."""
_VERSION = re.compile(r"\d+\.\d[^\s,)]*")

T = TypeVar("T")
Table = tuple[tuple[str, int], ...]
"""Knobs of the planner's `Tuning`, each with its value."""


class Identity(NamedTuple):
    """What identifies an adapter across processes."""

    name: str
    backend: str
    driver: str

    @classmethod
    def of(cls, adapter: AdapterInfo) -> "Identity":
        return cls(adapter.name, adapter.backend, adapter.driver)

    @property
    def model(self) -> tuple[str, str]:
        """What stays the same when the driver is updated. Mesa writes versions into the name."""
        return _VERSION.sub("", self.name), self.backend

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


class Profile(NamedTuple):
    adapter: Identity
    table: Table = ()
    speed: Speed | None = None
    unknown: tuple[str, ...] = ()
    """The file's knobs that this release does not have."""
    faults: tuple[str, ...] = ()
    """For each other value in the file that is left out, the rule that it breaks."""


class DamagedError(ValueError):
    """The bytes are no profile."""


def encode(profile: Profile) -> bytes:
    stored = {
        "format": FORMAT,
        "adapter": profile.adapter._asdict(),
        "shaders": "any",  # Nothing reads it now, but a key is never dropped.
        "table": dict(profile.table),
        "speed": profile.speed and profile.speed._asdict(),
    }
    return (json.dumps(stored, indent=1) + "\n").encode()


def decode(data: bytes) -> Profile:
    """Keeps each value that this release can use, whatever is wrong with the others."""
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"it is not JSON ({error})") from None
    if not isinstance(stored, dict):
        raise _broken("the whole", "an object", stored)
    _choice("format", stored.get("format"), (FORMAT,))
    adapter = _field(stored, "adapter", dict)
    identity = Identity(*(_field(adapter, key, str) for key in Identity._fields))
    table, unknown, faults = [], [], []
    for knob, value in _field(stored, "table", dict).items():
        try:
            if knob in CHOICES:
                table.append((knob, _choice(knob, value, CHOICES[knob])))
            else:
                unknown.append(knob)
        except DamagedError as error:
            faults.append(str(error))
    try:
        speed = None if stored.get("speed") is None else _speed(_field(stored, "speed", dict))
    except DamagedError as error:
        speed = None
        faults.append(str(error))
    return Profile(identity, tuple(table), speed, tuple(unknown), tuple(faults))


def _speed(stored: dict[str, Any]) -> Speed:
    """The rates were fitted together, so they stand or fall together."""
    for key in Speed._fields:
        value: Any = stored.get(key)
        if type(value) not in (int, float) or not 0 <= value <= _SLOWEST:
            raise _broken(f"speed's {key}", f"a number from 0 to {_SLOWEST:g}", value)
    return Speed(*(float(stored[key]) for key in Speed._fields))


def _choice(what: str, value: Any, choices: tuple[int, ...]) -> int:
    if type(value) not in (int, float) or value not in choices:
        raise _broken(what, "one of " * (len(choices) > 1) + ", ".join(map(str, choices)), value)
    return int(value)


def _field(stored: dict[str, Any], key: str, kind: type[T]) -> T:
    if not isinstance(value := stored.get(key), kind):
        raise _broken(key, "a string" if kind is str else "an object", value)
    return value


def _broken(what: str, rule: str, value: object) -> DamagedError:
    found = "nothing" if value is None else reprlib.repr(value)
    return DamagedError(f"{what} must be {rule}, got {found}")
