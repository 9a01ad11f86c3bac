"""What a stage's process is told, and how it leaves its figures."""

import json
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sayline.app.engine_spec import EngineSpec
from sayline.bench.figures import Figures, save


class StageFailed(Exception):
    """The stage ran, and found something wrong."""


@dataclass(frozen=True)
class Task:
    spec: EngineSpec
    folder: Path
    # How long each load of listeners lasts.
    load_s: int
    stt_model: str | None
    # The stage's name, which its files have too, and when it will be killed, by `time.monotonic`.
    name: str = ""
    deadline: float = math.inf

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> "Task":
        given = given | {"spec": EngineSpec(**given["spec"]), "folder": Path(given["folder"])}
        return cls(**given)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"folder": str(self.folder)}

    @property
    def precision(self) -> str:
        """The precision in the name of a stage that is run once in each."""
        return self.name.partition("-")[2]

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def read(self, stage: str) -> Figures:
        """What a stage has recorded, if anything."""
        path = self.folder / f"{stage}.json"
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def record(self, **figures: Any) -> None:
        """Add to this stage's file, which is whole even if the process is killed meanwhile."""
        draft = self.folder / f"{self.name}.draft"
        save(self.read(self.name) | figures, draft)
        draft.replace(draft.with_suffix(".json"))
