"""When OpenGL's adapters may be listed.

Mesa's OpenGL driver puts the symbols of the system's LLVM in the process's global scope, for good.
A library with an LLVM of its own that loads later then crashes. triton is one, and torch imports
it for as little as an optimizer. Mesa's Vulkan drivers keep their symbols to themselves.
"""

import os
import sys
from pathlib import Path

_VENDOR_FOLDERS = "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"


def is_asked_for() -> bool:
    wanted = os.environ.get("POOLGPU_ADAPTER", "").strip().lower()
    return len(wanted) > 1 and wanted in "opengl"


def is_safe() -> bool:
    """Whether the system has OpenGL drivers, and none of them is Mesa's."""
    if sys.platform != "linux":
        return sys.platform == "win32"  # A DLL's symbols are never global.
    # This finds the drivers as libglvnd does. A system without it most likely has Mesa's libEGL.
    if files := os.environ.get("__EGL_VENDOR_LIBRARY_FILENAMES"):
        vendors = [Path(name) for name in files.split(":")]
    else:
        folders = os.environ.get("__EGL_VENDOR_LIBRARY_DIRS", _VENDOR_FOLDERS)
        vendors = [file for name in folders.split(":") for file in Path(name).glob("*.json")]
    try:
        return bool(vendors) and not any(b"mesa" in file.read_bytes() for file in vendors)
    except OSError:
        return False
