"""The failures that deserve a second try."""

from poolgpu._errors import DeviceError


class OutOfMemoryError(DeviceError):
    """The adapter, or the host, has no room for an allocation."""


class DeviceLostError(DeviceError):
    """The driver has reset the device, and all that it held is gone."""


class CompileError(DeviceError):
    """The driver does not take a shader. `Device.refused` has it now, so plan the call anew."""
