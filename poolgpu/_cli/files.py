"""Output files: tried before the work starts, and never left half written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from poolgpu._cli.errors import CommandError


def check_writable(path: Path) -> None:
    """Raises what `write` would, and changes nothing."""
    with _explained(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_stream(path):
            with _draft(path) as draft:
                draft.touch()


def write(path: Path, data: bytes) -> None:
    """Afterwards `path` holds all of `data` or, on an error, what it held before."""
    with _explained(path):
        if _is_stream(path):
            path.write_bytes(data)
            return
        with _draft(path) as draft:
            draft.write_bytes(data)
            draft.replace(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which must be written to and not replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror or error}") from error
