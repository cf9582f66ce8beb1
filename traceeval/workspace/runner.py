"""The process that `running` starts: papermill on each notebook of a list, in one kernel."""

import json
import sys
from pathlib import Path

import papermill
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync


def main(jobs: Path) -> None:
    kernel = AsyncKernelManager(kernel_name="python3")
    try:
        for notebook, executed, parameters in json.loads(jobs.read_bytes()):
            papermill.execute_notebook(
                notebook,
                executed,
                parameters,
                km=kernel,
                progress_bar=False,
                request_save_on_cell_execute=False,
            )
    finally:
        if kernel.has_kernel:
            run_sync(kernel.shutdown_kernel)()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
