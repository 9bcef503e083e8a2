"""`Policy.from_checkpoint`: policies that act without an algorithm."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ray.rllib.core.rl_module import RLModuleSpec

from rlmodule_rnn._old_stack.switches import from_old_model, with_switches_of
from rlmodule_rnn.agent.resuming import ConvertedPolicy
from rlmodule_rnn.checkpoints.converted import converted_policies
from rlmodule_rnn.checkpoints.files import CheckpointError
from rlmodule_rnn.checkpoints.policies import OldPolicy, read_checkpoint
from rlmodule_rnn.ported.filter import filtered_space
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy, state_for
from rlmodule_rnn.upgrade.models import spec_of
from rlmodule_rnn.upgrade.saving.old_configs import load_state
from rlmodule_rnn.upgrade.saving.paths import is_new, local_path

POLICIES = "policies"


def old_spec(folder: Path, policy: OldPolicy) -> tuple[RLModuleSpec, dict[str, Any]]:
    """That of the module for an old policy's folder, and the policy's config."""
    config = load_state(folder, "policy_state")["policy_spec"]["config"]
    model = with_switches_of(config, from_old_model(config["model"]))
    spec = spec_of(model | policy.model_config)
    assert policy.spaces is not None
    spec.observation_space, spec.action_space = policy.spaces
    if policy.rest.statistics:
        spec.observation_space = filtered_space(spec.observation_space)
    return spec, config


def _policy_in(folder: Path) -> ModulePolicy | None:
    if converted_policies(folder):
        converted = ConvertedPolicy.read(folder)
        return ModulePolicy(converted.module, converted.rest)
    try:
        (policy,) = read_checkpoint(folder, with_models=False).policies.values()
    except CheckpointError as error:
        if "no policy with weights" in str(error):
            return None
        raise
    spec, config = old_spec(folder, policy)
    module = spec.build()
    module.set_state(state_for(module, policy.weights))
    return ModulePolicy(module, policy.rest_for(module), config.get("explore", True))


def load_policies(checkpoint: Any, policy_ids: Collection[str] | None) -> Any:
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
