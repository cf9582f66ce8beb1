"""Who is running this notebook, and what it tells them."""

import re
import sys


def is_attended() -> bool:
    """Whether a person is running this cell. papermill and nbconvert tell the kernel that nobody can type."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def say(message: object) -> None:
    """Print a message. Plain text would show the backticks around a parameter's name."""
    print(re.sub(r"`(\w+)`", r"\1", str(message)))
