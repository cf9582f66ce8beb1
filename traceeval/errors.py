"""The one error that users are meant to see."""


class TraceevalError(Exception):
    """A step could not run. The message names the file or field and the remedy, never a payload."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        return [f"{type(self).__name__}: {self}"]
