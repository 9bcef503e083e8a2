"""`Policy.from_checkpoint`: policies that act without an algorithm."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn._old_stack.table import MODEL_SWITCHES
from rlmodule_rnn._util.statistics import Moments
from rlmodule_rnn.agent import saved
from rlmodule_rnn.checkpoints.converted import Converted, converted_policies
from rlmodule_rnn.checkpoints.errors import CheckpointError
from rlmodule_rnn.checkpoints.policies import OldPolicy, read_checkpoint
from rlmodule_rnn.ported.filter import filtered_space
from rlmodule_rnn.upgrade.handles.configs import with_old_names
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy
from rlmodule_rnn.upgrade.handles.workers import state_for, weights_of
from rlmodule_rnn.upgrade.models import spec_of
from rlmodule_rnn.upgrade.saving.old_configs import load_state
from rlmodule_rnn.upgrade.saving.paths import is_new, local_path

POLICIES = "policies"


class _Alone:
    def __init__(self, module: Any, rest: Converted, explore: bool = True) -> None:
        self._module, self._rest, self._explore = module, rest, explore

    def module(self, name: str, to_edit: bool = False) -> Any:
        return self._module

    def config_of(self, name: str) -> Any:
        config = AlgorithmConfig().env_runners(explore=self._explore)
        config.environment(
            normalize_actions=self._rest.normalize_actions, clip_actions=self._rest.clip_actions
        )
        return with_old_names(config, self._module.model_config)

    def weights(self, name: str) -> Any:
        return weights_of(self._module, self._module.get_state())

    def rest(self, name: str, with_optimizer: bool = False) -> Converted:
        return self._rest

    def load(self, name: str, weights: Any, rest: Converted | None = None) -> None:
        self._module.set_state(state_for(self._module, weights))
        self._rest = rest or self._rest


def rest_of(policy: OldPolicy, module: Any) -> Converted:
    return Converted(
        **policy.env_settings,
        **policy.progress,
        statistics=Moments(**policy.statistics) if policy.statistics else None,
        optimizer=policy.optimizer_by_name(module),
    )


def old_spec(folder: Path, policy: OldPolicy) -> tuple[RLModuleSpec, dict[str, Any]]:
    """That of the module for an old policy's folder, and the policy's config."""
    config = load_state(folder, "policy_state")["policy_spec"]["config"]
    model = config["model"] | {key: True for key in MODEL_SWITCHES if config.get(key) is True}
    spec = spec_of(model | policy.model_config)
    assert policy.spaces is not None
    spec.observation_space, spec.action_space = policy.spaces
    if policy.statistics:
        spec.observation_space = filtered_space(spec.observation_space)
    return spec, config


def _old_home(folder: Path) -> _Alone | None:
    try:
        (policy,) = read_checkpoint(folder, with_models=False).policies.values()
    except CheckpointError as error:
        if "no policy with weights" in str(error):
            return None
        raise
    spec, config = old_spec(folder, policy)
    module = spec.build()
    module.set_state(state_for(module, policy.weights))
    return _Alone(module, rest_of(policy, module), config.get("explore", True))


def _policy_in(folder: Path) -> ModulePolicy | None:
    if converted_policies(folder):
        return ModulePolicy(_Alone(saved.module_in(folder), Converted.read(folder)), folder.name)
    home = _old_home(folder)
    return ModulePolicy(home, folder.name) if home else None


def load_policies(checkpoint: Any, policy_ids: Any) -> Any:
    path = local_path(checkpoint) or Path(checkpoint.to_directory())
    if is_new(path) and not (path / POLICIES).is_dir():
        raise CheckpointError(
            f"{path} was not saved by an upgraded algorithm, so it has no folder {POLICIES}/. "
            "Use `rlmodule_rnn.Agent.from_checkpoint`."
        )
    folders = {p.name: p for p in sorted(path.glob(f"{POLICIES}/*"))} or converted_policies(path)
    if not folders or path in folders.values():
        if (policy := _policy_in(path)) is None:
            raise CheckpointError(f"{path} is a policy without weights. Build its class yourself.")
        return policy
    wanted = (name for name in folders if policy_ids is None or name in policy_ids)
    return {name: policy for name in wanted if (policy := _policy_in(folders[name]))}
