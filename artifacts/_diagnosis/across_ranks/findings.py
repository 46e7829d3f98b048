"""The findings of a whole run."""

from __future__ import annotations

from dataclasses import replace

from ..._records.findings import Finding
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.runs import Run


def findings_of(run: Run) -> list[Finding]:
    """The run's cause first, if one is known. They replace the findings of `run.first`."""
    first = run.first
    own = [found for found in BundleData(first.reader).findings if found.id != "peer-failure"]
    return [
        replace(found, summary=f"On rank {first.rank}: {found.summary}")
        if found.severity == "cause"
        else found
        for found in own
    ]
