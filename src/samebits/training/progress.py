"""What an unfinished run keeps, in a folder inside its output."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from samebits.checkpoints.json_file import read_json_object
from samebits.errors import InputError
from samebits.training.trajectories import Trajectory

FORMAT = 1


class Progress:
    def __init__(self, output: Path, run: dict[str, Any]) -> None:
        """Takes up the run in `output` if `run` describes it, and starts one if `output` is empty."""
        self._folder = output / "unfinished"
        self._trajectories, self._checkpoint = self._folder / "trajectories.jsonl", self._folder / "checkpoint.pt"
        described, run = self._folder / "run.json", {"format": FORMAT, **run}
        if described.exists():
            earlier = read_json_object(described)
            if changed := [name.replace("_", "-") for name in run if earlier.get(name, run[name]) != run[name]]:
                raise InputError(f"{output} holds an unfinished run that differs in: {', '.join(changed)}")
        elif output.exists() and any(output.iterdir()):
            raise InputError(f"{output} is not empty: name a new folder")
        else:
            self._folder.mkdir(parents=True)
            described.write_text(json.dumps(run, indent=2) + "\n")

    def trajectories(self) -> list[Trajectory]:
        lines = []
        with contextlib.suppress(FileNotFoundError):
            lines = self._trajectories.read_bytes().split(b"\n")[:-1]
            os.truncate(self._trajectories, sum(len(line) + 1 for line in lines))  # a crash may have cut the last
        return [Trajectory(**json.loads(line)) for line in lines]

    def add(self, trajectories: Iterable[Trajectory]) -> None:
        with self._trajectories.open("ab", buffering=0) as file:
            for trajectory in trajectories:
                file.write(json.dumps(trajectory._asdict()).encode() + b"\n")

    def checkpoint(self) -> dict[str, Any] | None:
        return torch.load(self._checkpoint, "cpu", weights_only=True) if self._checkpoint.exists() else None

    def save(self, checkpoint: dict[str, Any]) -> None:
        partial = self._checkpoint.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._checkpoint)

    def remove(self) -> None:
        shutil.rmtree(self._folder)
