"""Where profiles lie, and which is in force. A process reads them once, so its results repeat."""

import functools
import hashlib
import os
import stat
import warnings
from pathlib import Path

from poolgpu._limits import Limits
from poolgpu._webgpu.device import AdapterInfo
from poolgpu._webgpu.profile import DamagedError, Identity, Profile, decode, generation
from poolgpu._webgpu.speeds import SPEEDS, Speed

_MOST_BYTES = 1 << 20
_warned: dict[Path, object] = {}


def path_for(adapter: AdapterInfo) -> Path | None:
    """The file for the adapter's profile, or None if profiles are turned off."""
    named, folder = _places()
    if folder is None:
        return named
    # Several GPUs, or machines, may share the folder. A new driver's profile replaces the old.
    digest = hashlib.sha256(f"{adapter.name} {adapter.backend}".encode()).hexdigest()
    return folder / f"profile-{digest[:12]}.json"


def lookup(adapter: AdapterInfo) -> Profile | str:
    """The profile in force, or why there is none."""
    path = path_for(adapter)
    if path is None:
        return "POOLGPU_PROFILE turns profiles off"
    found = _stored().get(path)
    if found is None:
        return f"{path} does not exist"
    if isinstance(found, str):
        return f"{path} is ignored: {found}"
    if found.adapter != Identity.of(adapter):
        return f"{path} is for another adapter or driver: {', '.join(filter(None, found.adapter))}"
    if found.shaders != generation():
        return f"{path} is for the shaders of another version of poolgpu"
    return found


@functools.lru_cache(maxsize=64)
def tuned(limits: Limits, adapter: AdapterInfo) -> Limits:
    """`limits` with the profile's table, under any knobs that they set themselves."""
    _warn()
    found = lookup(adapter)
    return limits if isinstance(found, str) else limits._replace(tuned=found.table + limits.tuned)


def speed_of(adapter: AdapterInfo) -> Speed:
    found = lookup(adapter)
    measured = None if isinstance(found, str) else found.speed
    return measured or SPEEDS.get(adapter.kind, SPEEDS["integrated"])


def possible_speeds() -> list[Speed]:
    """All that `speed_of` could give. This loads no driver."""
    _warn()
    measured = [p.speed for p in _stored().values() if isinstance(p, Profile) and p.speed]
    return [*SPEEDS.values(), *measured]


def hush() -> None:
    """Gives no warning of the files that are of no use, for a caller that deals with them."""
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
    """What each file holds, or why it is of no use."""
    named, folder = _places()
    try:
        paths = sorted(folder.glob("profile-*.json")) if folder else [named] if named else []
    except OSError:  # A cache that is out of reach holds nothing.
        return {}
    return {path: _read(path) for path in paths}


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


def _warn() -> None:
    for path, found in _stored().items():
        claim = object()
        if isinstance(found, str) and _warned.setdefault(path, claim) is claim:  # atomic
            warnings.warn(f"poolgpu ignores the profile {path}: {found}", stacklevel=2)
