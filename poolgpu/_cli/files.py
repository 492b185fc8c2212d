"""Output files: tried before the work starts, and never left half written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from poolgpu._cli.errors import CommandError


def check_writable(path: Path) -> None:
    """Raises what `write` would, and changes nothing."""
    with _draft(path) as draft:
        if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
            raise OSError(os.strerror(errno.EISDIR if path.is_dir() else errno.EACCES))
        if draft:
            draft.touch()


def write(path: Path, data: bytes) -> None:
    """Afterwards `path` holds all of `data` or, on an error, what it held before."""
    with _draft(path) as draft:
        (draft or path).write_bytes(data)
        if draft:
            draft.replace(os.path.realpath(path))


@contextmanager
def _draft(path: Path) -> Iterator[Path | None]:
    """A temporary name beside `path`. None for a pipe or a device, which cannot be replaced."""
    draft = Path(f"{os.path.realpath(path)}.{os.getpid()}")
    try:
        yield None if path.exists() and not path.is_file() else draft
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
