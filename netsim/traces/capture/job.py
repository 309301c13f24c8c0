"""What every process of a capture is told, and how it reports back through the folder that they share."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

GPUS_IN_A_NODE = 8  # as a virtual script is told


@dataclass(frozen=True)
class Job:
    """A Job is a script with its arguments, to be recorded in a folder."""

    script: str  # a path, or the name of a module
    arguments: list[str]
    folder: str
    is_module: bool = False
    gpu: dict[str, Any] | None = None  # its settings, if the capture is virtual
    gpu_name: str = ""
    steps: int | None = None

    def as_text(self) -> str:
        """Return the job as one argument of a command."""
        return json.dumps(asdict(self))

    def file(self, name: str) -> Path:
        """Return a file in the job's folder."""
        return Path(self.folder) / name

    def events_of(self, rank: int) -> Path:
        """Return the file of a rank's events."""
        return self.file(f"rank{rank}.jsonl")


def write_whole(path: Path, content: bytes) -> None:
    """Write a file that another process may read at any moment."""
    unfinished = path.with_name(f"{path.name}.unfinished")
    unfinished.write_bytes(content)
    unfinished.replace(path)
