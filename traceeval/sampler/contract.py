"""A sampler contract, as people see and save it."""

from pathlib import Path

import pandas as pd

from traceeval.common import versions
from traceeval.common.documents import plain_decimal
from traceeval.common.workspace import HERE
from traceeval.display.results import Result
from traceeval.tail_policy.contract import FOLDER, TailPolicy, Threshold, find_policy


class SamplerContract(TailPolicy):
    def table(self) -> Result:
        rows = pd.DataFrame(
            [t.model_dump() for t in self.thresholds], columns=list(Threshold.model_fields), dtype=object
        )
        name, share = versions.split_version(self.sampler_id)[0], plain_decimal(self.control_percentage)
        title = f"Sampler {name}: errors, traces from these thresholds, and {share}% of the rest"
        notes = self.evidence.get("notes")
        return Result(title, rows, map(str, notes if isinstance(notes, list) else ()))

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def save(self, contracts: str | Path = HERE.contracts) -> Path:
        """Publish as the next version of this name. If a version says the same, that is returned."""

        def numbered(version: str) -> "SamplerContract":
            return self.model_copy(update={"sampler_id": version})

        return versions.publish_next(
            Path(contracts),
            FOLDER,
            versions.split_version(self.sampler_id)[0],
            is_same=lambda path: find_sampler(path) == numbered(path.stem),
            text=lambda version: numbered(version).to_yaml(),
        )[0]


def find_sampler(version_or_path: str | Path, contracts: str | Path = HERE.contracts) -> SamplerContract:
    """Read a sampler contract.

    Args:
        version_or_path: Its version, such as "live-v1", or its file.
        contracts: The folder in which a version is sought.

    Examples:
        >>> path = te.sampler.derive(week, "kept").save()
        >>> te.sampler.find_sampler("kept-v1").sampler_id
        'kept-v1'
    """
    return find_policy(version_or_path, contracts, SamplerContract)
