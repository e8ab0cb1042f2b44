"""The failures that troupe reports to its user."""


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that was set up correctly could not go on."""
