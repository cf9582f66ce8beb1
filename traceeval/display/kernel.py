"""Who is running this notebook."""

import sys


def is_attended() -> bool:
    """Whether a person is running this cell. papermill and nbconvert tell the kernel that nobody can type."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))
