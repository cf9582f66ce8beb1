"""The `traceeval` command. Each module here adds commands that only call the package."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys

from traceeval.cli.app import app
from traceeval.errors import TraceevalError


def load_commands() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def main() -> None:
    # As in `workspace.running`: seconds of each start, for a grammar that neither charts nor notebooks use.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # Imports make many objects and no garbage, so looking for it as often as usual only slows each start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    load_commands()
    try:
        app()
    except BrokenPipeError:
        # The reader (`head`, say) has what it wanted; keep Python from flushing into the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except TraceevalError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename or 'A file operation failed'}: {error.strerror or error}.")


def _fail(message: str, code: int = 2) -> None:
    print(f"traceeval: {message}", file=sys.stderr)
    raise SystemExit(code)
