"""Where a team's contracts, settings and cache are."""

import os
from dataclasses import dataclass
from pathlib import Path

from traceeval.common.disk import write_text


@dataclass(frozen=True)
class Workspace:
    """A folder to work in, by default the working folder."""

    root: Path = Path()

    @property
    def settings(self) -> Path:
        return self.root / "traceeval.yml"

    @property
    def contracts(self) -> Path:
        return self.root / "contracts"

    @property
    def exports(self) -> Path:
        return self.root / "exports"

    @property
    def cache(self) -> Path:
        """It is made on first use, with a file that keeps it out of git."""
        folder = Path(os.environ.get("TRACEEVAL_CACHE") or self.root / ".traceeval").absolute()
        if not folder.is_dir():
            write_text(folder / ".gitignore", "*\n")
        return folder

    @staticmethod
    def around(folder: Path) -> "Workspace | None":
        """The nearest of the folder and those above it that has settings or contracts."""
        candidates = map(Workspace, (folder, *folder.parents))
        return next((each for each in candidates if each.settings.exists() or each.contracts.is_dir()), None)


HERE = Workspace()
"""The working folder, whichever that is when a path is used."""
