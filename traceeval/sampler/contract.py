"""A sampler contract, as people see and save it."""

from pathlib import Path

import pandas as pd

from traceeval.common import versions
from traceeval.common.documents import content_sha256, parse_yaml, plain_decimal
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

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def save(self, contracts: str | Path = HERE.contracts) -> Path:
        """Publish as the next version of this name. If a version says the same, that is returned."""

        def text(version: str) -> str:
            return self.model_copy(update={"sampler_id": version}).to_yaml()

        def is_same(path: Path) -> bool:
            # As files, since the evidence has other types once it is read back.
            both = (text(path.stem), find_sampler(path).to_yaml())
            return len({content_sha256(parse_yaml(each, str(path))) for each in both}) == 1

        name = versions.split_version(self.sampler_id)[0]
        return versions.publish_next(Path(contracts), FOLDER, name, is_same, text)[0]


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
