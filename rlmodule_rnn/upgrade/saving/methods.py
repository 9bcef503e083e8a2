"""`save`, `restore` and `from_checkpoint`, as an algorithm had them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec
from ray.tune import Checkpoint

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import running
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.upgrade.handles.learners import LearnerLink
from rlmodule_rnn.upgrade.saving import paths, restoring
from rlmodule_rnn.upgrade.saving.paths import StrPath
from rlmodule_rnn.upgrade.saving.policies import POLICIES
from rlmodule_rnn.upgrade.scripted import ToTrain
from rlmodule_rnn.upgrade.versions import is_before


class OldSaving(Algorithm):
    _link: LearnerLink | None = None
    #: The policies to restore, if not all.
    _only: list[str] | None = None

    def save(self, checkpoint_dir: StrPath | None = None, **kwargs: object) -> Any:
        """Until Ray 2.6 each call made a numbered folder, and later ones wrote into the given one.

        Where the version is not known it does both, so that no earlier checkpoint is lost.
        """
        is_early = is_before(self.config, 2, 7)
        if running.is_trial(self):
            result = super().save(checkpoint_dir and os.fspath(checkpoint_dir))
            path = result.checkpoint.path if result.checkpoint else ""
            return paths.Saved(path, result.checkpoint, result.metrics)
        if is_early is False:
            result = super().save(checkpoint_dir and os.path.abspath(checkpoint_dir))
            return paths.Saved(result.checkpoint.path, result.checkpoint, result.metrics)
        given = Path(checkpoint_dir or self.logdir)
        folder = paths.numbered(given, self.iteration)
        shutil.rmtree(folder, ignore_errors=True)
        result = super().save(os.path.abspath(folder))
        if is_early is None and checkpoint_dir:
            shutil.copytree(folder, given, dirs_exist_ok=True)
            result.checkpoint = Checkpoint.from_directory(os.path.abspath(given))
        if is_before(self.config, 2, 0):
            (folder := folder / f"checkpoint-{self.iteration}").touch()
        return paths.Saved(str(folder), result.checkpoint, result.metrics)

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        super().save_checkpoint(os.path.abspath(checkpoint_dir))
        return None if running.is_trial(self) else checkpoint_dir

    def save_to_path(self, path: StrPath | None = None, **kwargs: object) -> Any:
        """Also each policy in a folder of its own, where `Policy.from_checkpoint` is pointed."""
        if self._link is None:
            return super().save_to_path(path, **kwargs)
        self._link.flush()
        written = super().save_to_path(path, **kwargs)
        if os.path.isdir(written):
            for name, policy in self.workers.local_worker().policy_map.items():
                if not isinstance(policy.module, RecurrentModule):
                    policy.export_checkpoint(Path(written, POLICIES, name))
        return written

    def restore(
        self, checkpoint_path: StrPath | Checkpoint, *args: object, **kwargs: object
    ) -> None:
        """A checkpoint of either stack, by its path or by what `save` or Tune gave."""
        if (path := paths.local_path(checkpoint_path)) is not None:
            metrics = getattr(checkpoint_path, "metrics", None) or {}
            checkpoint_path = running.TrainingResult(Checkpoint.from_directory(str(path)), metrics)
        super().restore(checkpoint_path)

    def load_checkpoint(self, checkpoint_dir: StrPath) -> None:
        path = paths.local_path(checkpoint_dir)
        super().load_checkpoint(str(path or checkpoint_dir))

    def restore_from_path(self, path: StrPath, *args: object, **kwargs: object) -> None:
        local = paths.local_path(path)
        if local is None or kwargs.get("component") or args:
            super().restore_from_path(path, *args, **kwargs)
        elif paths.is_new(local):
            if self._link and self._only is None:
                restoring.add_saved_modules(self, local)
            super().restore_from_path(str(local), **kwargs)
        else:
            restoring.restore_old(self, local, self._only)
        self.after_restoring()

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: StrPath | Checkpoint | None = None,
        policy_ids: Collection[str] | None = None,
        policy_mapping_fn: Callable[..., str] | None = None,
        policies_to_train: ToTrain | None = None,
        *,
        path: StrPath | None = None,
    ) -> Any:
        given = path if checkpoint is None else checkpoint
        folder = paths.local_path(given) or Path(
            Checkpoint(getattr(given, "path", given)).to_directory()
        )
        upgraded, config = restoring.class_and_config(folder, cls)
        if policy_ids is not None:
            _keep_only(config, set(policy_ids))
        if policy_mapping_fn is not None:
            config.multi_agent(policy_mapping_fn=policy_mapping_fn)
        if policies_to_train is not None:
            config.multi_agent(policies_to_train=policies_to_train)
        algorithm = upgraded(config)
        algorithm._only = policy_ids and list(policy_ids)
        try:
            algorithm.restore_from_path(folder)
        except BaseException:
            algorithm.stop()
            raise
        algorithm._only = None
        return algorithm


def _keep_only(config: AlgorithmConfig, names: set[str]) -> None:
    config.policies = {name: spec for name, spec in config.policies.items() if name in names}
    if isinstance(spec := _ray.explicit_spec(config), MultiRLModuleSpec):
        spec.remove_modules([name for name in spec.rl_module_specs if name not in names])
    if isinstance(config.policies_to_train, (list, tuple, set)):
        config.policies_to_train = [name for name in config.policies_to_train if name in names]
