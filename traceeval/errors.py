"""The one error that users are meant to see."""


class TraceevalError(Exception):
    """A step could not run. The message names the file or field and the remedy, never a payload.

    Examples:
        >>> try:
        ...     week.tails(by="senario")
        ... except te.TraceevalError as error:
        ...     print(error)
        The grouping `senario` is not a column, did you mean `scenario`?
    """

    exit_code = 2

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        return [f"{type(self).__name__}: {self}"]


class CheckFailed(TraceevalError):
    """A step ran, and what it checks does not hold."""

    exit_code = 1
