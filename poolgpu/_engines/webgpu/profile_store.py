"""Finds the profile in force. A process reads the files once, so that its results repeat."""

import functools
import hashlib
import os
import stat
import warnings
from pathlib import Path

from poolgpu._engines.webgpu.costs import SPEEDS, Speed
from poolgpu._engines.webgpu.device import AdapterInfo
from poolgpu._engines.webgpu.profile import DamagedError, Identity, Profile, decode
from poolgpu.shaders._limits import Limits

_MOST_BYTES = 1 << 20
_warned: dict[Path, object] = {}


def path_for(adapter: AdapterInfo) -> Path | None:
    """The file that the adapter's profile is written to, or None if profiles are turned off."""
    named, folder = _places()
    if folder is None:
        return named
    # Several GPUs, or machines, may share the folder.
    digest = hashlib.sha256(f"{adapter.name} {adapter.backend}".encode()).hexdigest()
    return folder / f"profile-{digest[:12]}.json"


def source_for(adapter: AdapterInfo) -> Path | None:
    """The file that it is read from: its own, or else the newest from another driver version."""
    own, model = path_for(adapter), Identity.of(adapter).model
    alike = (p for p, f in _stored().items() if isinstance(f, Profile) and f.adapter.model == model)
    return own if own in _stored() else next(alike, own)


def lookup(adapter: AdapterInfo) -> Profile | str:
    """The profile in force, or why there is none."""
    path = source_for(adapter)
    if path is None:
        return "POOLGPU_PROFILE turns profiles off"
    found = _stored().get(path)
    if found is None:
        return f"{path} does not exist"
    if isinstance(found, str):
        return f"{path} is ignored: {found}"
    if found.adapter.model != Identity.of(adapter).model:
        return f"{path} is for another adapter: {found.adapter}"
    return found


@functools.lru_cache(maxsize=64)
def tuned(limits: Limits, adapter: AdapterInfo) -> Limits:
    """`limits` with the profile's table, under any knobs that they set themselves."""
    found = _in_force(adapter)
    return limits._replace(tuned=found.table + limits.tuned)


def speed_of(adapter: AdapterInfo) -> Speed:
    return _in_force(adapter).speed or SPEEDS.get(adapter.kind, SPEEDS["integrated"])


def possible_speeds() -> list[Speed]:
    """All that `speed_of` could give. This loads no driver."""
    _warn_of_damage()
    measured = [p.speed for p in _stored().values() if isinstance(p, Profile) and p.speed]
    return [*SPEEDS.values(), *measured]


def hush() -> None:
    """Suppresses the warnings about the files, for a caller that is about to replace one."""
    _warned.update(dict.fromkeys(_stored()))


@functools.cache
def _places() -> tuple[Path | None, Path | None]:
    """The file that the user names, or else the folder of all adapters' files."""
    named = os.environ.get("POOLGPU_PROFILE", "").strip()
    if named.lower() == "none":
        return None, None
    if named:
        return Path(os.path.expanduser(named)), None
    from platformdirs import user_cache_path

    return None, user_cache_path("poolgpu", appauthor=False)


@functools.cache
def _stored() -> dict[Path, Profile | str]:
    """What each file holds, or why it is of no use. The newest comes first."""
    named, folder = _places()
    try:
        cached = folder.glob("profile-*.json") if folder else []
        paths = sorted(cached, key=lambda path: (-path.lstat().st_mtime, path))
    except OSError:  # A cache that is out of reach holds nothing.
        return {}
    return {path: _read(path) for path in ([named] if named else paths)}


def _read(path: Path) -> Profile | str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe could wait for ever.
            return "it is not a regular file"
        if status.st_size > _MOST_BYTES:
            return f"it has {status.st_size:,} bytes, and a profile at most {_MOST_BYTES:,}"
        return decode(path.read_bytes())
    except OSError as error:
        return error.strerror or str(error)
    except DamagedError as error:
        return str(error)


def _in_force(adapter: AdapterInfo) -> Profile:
    """The profile in force, or an empty one. It warns of any tuning that the user is losing."""
    _warn_of_damage()
    found, path = lookup(adapter), source_for(adapter)
    if isinstance(found, str) or path is None:
        return Profile(Identity.of(adapter))
    if found.faults:
        _warn(path, f"poolgpu ignores part of the profile {path}: {'; '.join(found.faults)}")
    return found


def _warn_of_damage() -> None:
    for path, found in _stored().items():
        if isinstance(found, str):
            _warn(path, f"poolgpu ignores the profile {path}: {found}")


def _warn(path: Path, message: str) -> None:
    """Once for each file."""
    claim = object()
    if _warned.setdefault(path, claim) is claim:  # atomic, so threads warn once between them
        warnings.warn(message, stacklevel=2)
