"""The exceptions that poolgpu raises."""


class ArgumentError(ValueError, RuntimeError):
    """An argument breaks a rule. It is a `RuntimeError` too, since torch raises those."""

    __module__ = "poolgpu"


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong type or dtype."""


class TooLargeError(ArgumentError):
    """A call is past a limit that only the shaders have."""


class DeviceError(RuntimeError):
    """An engine cannot run: no adapter, no Triton, a lost device, or no memory."""

    __module__ = "poolgpu"


class UnavailableError(DeviceError):
    """This process or adapter can never run the call, so a second try is of no use."""
