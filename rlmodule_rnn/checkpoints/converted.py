"""What `migrate checkpoint` stores beside a module's weights."""

from __future__ import annotations

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlmodule_rnn._util.statistics import Moments

ACTION_SETTINGS = ("normalize_actions", "clip_actions")
_FORMAT = 1
_SETTINGS, _ARRAYS = "converted.json", "converted.npz"


@dataclass(frozen=True)
class Converted:
    """The rest of one old policy."""

    normalize_actions: bool = True
    clip_actions: bool = False
    #: True for the sign of the reward, or a bound.
    clip_rewards: bool | float | None = None
    #: Whether rollouts showed the model clipped rewards, which they did only with connectors.
    clipped_in_rollouts: bool = False
    iteration: int = 0
    env_steps: int = 0
    kl_coeff: float | None = None
    #: Those of `MeanStdFilter`, over the flat observation.
    statistics: Moments | None = None
    #: For each parameter's name, what its optimizer kept, such as Adam's `exp_avg`.
    optimizer: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        arrays: dict[str, Any] = {
            f"optimizer/{name}/{key}": value
            for name, kept in self.optimizer.items()
            for key, value in kept.items()
        }
        if self.statistics is not None:
            arrays |= {f"statistics/{key}": value for key, value in vars(self.statistics).items()}
        np.savez(folder / _ARRAYS, **arrays)
        plain = {k: v for k, v in vars(self).items() if k not in ("statistics", "optimizer")}
        (folder / _SETTINGS).write_text(json.dumps({"format": _FORMAT, **plain}, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> Converted:
        try:
            plain = json.loads((folder / _SETTINGS).read_text())
            version = plain.pop("format")
            with np.load(folder / _ARRAYS) as file:
                arrays = dict(file) if version <= _FORMAT else {}
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{folder} is incomplete or damaged ({error}). Copy the whole folder, or run "
                "`migrate checkpoint` again."
            ) from None
        if version > _FORMAT:
            raise ValueError(f"{folder} was written by a newer rlmodule-rnn. Upgrade it.")
        moments: dict[str, Any] = {}
        optimizer: dict[str, dict[str, np.ndarray]] = {}
        for path, value in arrays.items():
            kind, _, rest = path.partition("/")
            name, _, key = rest.rpartition("/")
            (moments if kind == "statistics" else optimizer.setdefault(name, {}))[key] = value
        statistics = Moments(int(moments.pop("count")), **moments) if moments else None
        return cls(**plain, statistics=statistics, optimizer=optimizer)


def converted_policies(path: Path) -> dict[str, Path]:
    """The policies' folders by id, if `path` is a converted checkpoint or one policy of it."""

    def is_policy(folder: Path) -> bool:
        return (folder / _SETTINGS).is_file() or (folder / _ARRAYS).is_file()

    if is_policy(path):
        return {path.name: path}
    children = sorted(path.iterdir()) if path.is_dir() else []
    return {child.name: child for child in children if is_policy(child)}
