class Error(Exception):
    """The base of Marquet's errors. The message names the node, tensor or file, and the cause."""


class InvalidModel(Error):
    """The file or graph breaks its format's rules, or can't be read."""


class Unsupported(Error):
    """The model is valid, but Marquet or the chosen backends can't run it as asked."""


class InvalidInput(Error):
    """A tensor or an option from the caller doesn't fit the model."""


class LimitExceeded(Error):
    """The model needs more than one of the limits given to `load` allows, or a decoder's cache is full."""


class Cancelled(Error):
    """The run passed its timeout."""


class BackendError(Error):
    """A backend or its device failed, or a plugin can't be loaded."""
