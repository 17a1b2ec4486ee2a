class Error(Exception):
    """The engine has refused or failed something. The message names the file or field, and the cause."""


class Cancelled(Error):
    """A request has no reply, because its stream or its model was closed."""
