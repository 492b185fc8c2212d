"""The error that ends a command with one message and no traceback."""


class CommandError(Exception):
    """The command cannot do what it was asked. The message is for the user."""
