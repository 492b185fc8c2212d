"""How to get a driver, on a system that has no adapter."""

import shutil
import sys

_PACKAGE_MANAGERS = {
    "apt-get": "apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1",
    "dnf": "dnf install -y mesa-vulkan-drivers vulkan-loader",
    "pacman": "pacman -S --needed --noconfirm vulkan-swrast vulkan-icd-loader",
    "zypper": "zypper install -y libvulkan_lvp libvulkan1",
    "apk": "apk add mesa-vulkan-swrast vulkan-loader",
}


def install_command() -> str:
    """The shell command that gives this system an adapter."""
    if sys.platform == "darwin":
        return "softwareupdate --install --recommended"  # Metal is part of macOS.
    if sys.platform == "win32":
        return "start ms-settings:windowsupdate"  # Graphics drivers come with Windows Update.
    for manager, command in _PACKAGE_MANAGERS.items():
        if shutil.which(manager):
            return f"sudo {command}"
    return "conda install -c conda-forge mesa-lavapipe libvulkan-loader"
