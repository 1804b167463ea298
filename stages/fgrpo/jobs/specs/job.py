"""What a stage is handed besides its spec."""

from dataclasses import dataclass, field
from pathlib import Path

from fgrpo.config.runtime import Runtime
from fgrpo.jobs.specs import Spec
from fgrpo.progress import Reporter
from fgrpo.ranks import ALONE, Ranks

Details = dict[str, object]
"""What a stage adds to its manifest."""


@dataclass(frozen=True)
class Job:
    spec: Spec
    root: Path
    work: Path
    """Survives a kill, and is only ever given to the same spec with the same inputs."""
    runtime: Runtime
    report: Reporter
    checksums: dict[str, str] = field(default_factory=dict)
    """Of its inputs and sources."""
    ranks: Ranks = ALONE

    def input(self, role: str) -> Path:
        return self.root / self.spec.inputs[role]

    def output(self, role: str) -> Path:
        """Where to write an output. It is published once the stage has returned."""
        return self.work / "outputs" / role

    @property
    def scratch(self) -> Path:
        """For resume state, which is deleted once the stage has returned."""
        return self.work / "scratch"
