"""What a stage is handed besides its spec."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from fgrpo.config.runtime import Runtime, Server
from fgrpo.files import digest, to_json, write_text
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.base import LiveSettings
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
    """The checksums of its inputs and sources."""
    ranks: Ranks = ALONE

    def input(self, role: str) -> Path:
        return self.root / self.spec.inputs[role]

    def output(self, role: str) -> Path:
        """Where to write an output. It is published once the stage has returned."""
        return self.work / "outputs" / role

    @property
    def scratch(self) -> Path:
        """The folder for resume state, which is deleted once the stage has returned."""
        return self.work / "scratch"

    @property
    def checkpoint(self) -> Path:
        """The checkpoint that the spec names, which is put here before the stage starts."""
        return self.scratch / "start"

    def apart(self, server: Server) -> "Job":
        """The job with a scratch folder for a server's samples that may not be the policy's."""
        return replace(self, work=self.scratch / digest(server.identity)[:16])

    def requested_steps(self) -> list[int]:
        """The steps of this run that other jobs read. More may be asked for while it trains."""
        return LiveSettings.read(self.work.parent).steps

    def record_sampler(self, details: Details) -> None:
        """Notes what has drawn some of the job's samples."""
        text = to_json(details)
        write_text(self.scratch / f"used/{digest(text)[:16]}-{self.ranks.rank}.json", text)
