"""What `get_policy` returns: an old policy's members, on a module."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlmodule_rnn._old_stack.switches import RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn.checkpoints.converted import ACTION_SETTINGS, Converted
from rlmodule_rnn.policies.base import TorchPolicy
from rlmodule_rnn.ported.adapter.distribution import ForModel
from rlmodule_rnn.ported.adapter.unregistered import registered_part
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.preprocessing import Preprocessor
from rlmodule_rnn.upgrade.envs.spaces import fitted
from rlmodule_rnn.upgrade.handles import acting
from rlmodule_rnn.upgrade.handles.episodes import Episode
from rlmodule_rnn.upgrade.handles.models import as_old_model
from rlmodule_rnn.upgrade.handles.policy import Decisions, Policy, as_array, input_dict_of
from rlmodule_rnn.upgrade.members import no_member
from rlmodule_rnn.upgrade.old_names import with_old_names
from rlmodule_rnn.upgrade.scripted import ScriptedModule

_OF_THE_LEARNER = frozenset(
    "cur_lr entropy_coeff exploration kl_coeff lr_schedule _lr_schedule entropy_coeff_schedule "
    "_entropy_coeff_schedule _optimizers".split()
)
_TO_CHANGE_LEARNING = (
    "Give the config a schedule, or change the Learner with "
    "`algorithm.learner_group.foreach_learner`."
)


def state_for(module: RLModule, weights: Mapping[str, Any]) -> Any:
    """What `module.set_state` takes, for what `Policy.set_weights` took."""
    if isinstance(module, ScriptedModule):
        return {"weights": weights}
    return map_leaves(lambda x: as_array(x).copy(), dict(weights))


class _NoPreprocessor:
    def __init__(self, space: Space) -> None:
        self.observation_space, self.shape = space, space.shape

    def transform(self, observation: Nest) -> Any:
        return observation


class _OldDistribution:
    def __init__(self, distribution: Distribution, inputs: torch.Tensor) -> None:
        self._distribution, self.inputs = distribution, inputs
        self.sample, self.logp = distribution.sample, distribution.logp
        self.entropy = distribution.entropy

    def deterministic_sample(self) -> Any:
        return self._distribution.to_deterministic().sample()

    def kl(self, other: _OldDistribution) -> Any:
        return self._distribution.kl(other._distribution)


class ModulePolicy(Policy):
    """A policy by itself, as `Policy.from_checkpoint` gives it."""

    def __init__(self, module: RLModule, rest: Converted, explore: bool = True) -> None:
        self._module, self._saved, self._explore = module, rest, explore
        self._env_space, self.action_space = acting.spaces_of(module)
        self.action_space_struct = get_base_struct_from_space(self.action_space)
        is_old = isinstance(module, (PortedModule, ScriptedModule))
        is_raw = not is_old or is_in_force(RAW_OBSERVATIONS, module.model_config)
        self.preprocessor: Any = (_NoPreprocessor if is_raw else Preprocessor)(self._env_space)
        self.observation_space = self.preprocessor.observation_space
        self.observation_space_struct = get_base_struct_from_space(self.observation_space)

    # Where its state is. A worker's policy overrides these.

    def _current(self, to_edit: bool = False) -> RLModule:
        return self._module

    def _config(self) -> AlgorithmConfig:
        scaling = {key: getattr(self._saved, key) for key in ACTION_SETTINGS}
        return AlgorithmConfig().env_runners(explore=self._explore).environment(**scaling)

    def _old_policy(self) -> TorchPolicy | None:
        return None

    def _module_state(self) -> dict[str, Any]:
        return self.module.get_state()

    def _rest(self, with_optimizer: bool = False) -> Converted:
        return self._saved

    def _load(self, weights: Mapping[str, Any], rest: Converted | None) -> None:
        self._module.set_state(state_for(self._module, weights))
        vars(self)["_saved"] = rest or self._saved

    module = property(lambda self: self._current())
    model = property(lambda self: as_old_model(self._current(to_edit=True)))

    @cached_property
    def config(self) -> Any:
        return with_old_names(self._config(), self.module.model_config)

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    @property
    def global_timestep(self) -> int:  # type: ignore[override]
        return self._rest().env_steps

    @property
    def view_requirements(self) -> Any:  # type: ignore[override]
        return self.module.view_requirements

    def dist_class(self, inputs: torch.Tensor, model: object = None) -> _OldDistribution:
        cls = self.module.get_exploration_action_dist_cls()
        if isinstance(cls, ForModel):
            return cls.build(torch.as_tensor(inputs), model or self.model)
        return _OldDistribution(cls.from_logits(torch.as_tensor(inputs)), inputs)

    def filtered(self, flat: np.ndarray, update: bool = False) -> Any:
        """By the filter's statistics as they are now."""
        statistics = self._rest().statistics
        return flat if statistics is None else statistics.standardise(flat).astype(flat.dtype)

    def prepared(self, observation: Nest) -> Any:
        """One observation of the env as the policy takes it."""
        return self.filtered(self.preprocessor.transform(fitted(self._env_space, observation)))

    def compute_actions(
        self,
        obs_batch: Nest,
        state_batches: Sequence[Nest] | None = None,
        prev_action_batch: Nest | None = None,
        prev_reward_batch: Nest | None = None,
        info_batch: Sequence[object] | None = None,
        episodes: Sequence[Episode] | None = None,
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: object,
    ) -> Decisions:
        inputs = input_dict_of(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        return self.compute_actions_from_input_dict(inputs, explore, timestep)

    def compute_actions_from_input_dict(
        self,
        input_dict: Mapping[str, Any],
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: object,
    ) -> Decisions:
        module = self.module
        explore = self.config["explore"] if explore is None else explore
        if isinstance(module, ScriptedModule):
            return module.policy.compute_actions_from_input_dict(input_dict, explore, timestep)
        if timestep is None and getattr(module, "learns_q_values", False):
            timestep = self.global_timestep
        return acting.decide(module, input_dict, explore, timestep)

    def compute_log_likelihoods(
        self,
        actions: Nest,
        obs_batch: Nest,
        state_batches: Sequence[Nest] | None = None,
        prev_action_batch: Nest | None = None,
        prev_reward_batch: Nest | None = None,
        actions_normalized: bool = True,
    ) -> Any:
        if not actions_normalized:
            raise NotImplementedError("Pass the policy's own actions, from between -1 and 1.")
        inputs = input_dict_of(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        return acting.log_likelihoods(self.module, inputs, actions)

    def get_initial_state(self) -> list[Any]:
        module = self.module
        state = [as_array(x).copy() for x in module.get_initial_state().values()]
        return acting.newest_steps(module, state, axis=0)

    def get_weights(self) -> Any:
        module, state = self.module, self._module_state()
        is_scripted = isinstance(module, ScriptedModule)
        return (
            module.policy.get_weights()
            if is_scripted
            else state_for(module, registered_part(state))
        )

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._load(weights, None)

    def get_state(self) -> dict[str, Any]:
        rest = self._rest(with_optimizer=True)
        return {"weights": self.get_weights(), "global_timestep": rest.env_steps, "rest": rest}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """With `get_state`'s filter statistics and optimizer, or with weights alone."""
        self._load(state.get("weights", state), state.get("rest"))

    def export_checkpoint(self, export_dir: str | os.PathLike[str]) -> None:
        """A folder for `Policy.from_checkpoint` and for `rlmodule_rnn.Agent.from_checkpoint`."""
        folder = Path(export_dir).resolve()
        self.module.save_to_path(folder)
        self._rest().write(folder)

    def export_model(self, export_dir: str | os.PathLike[str], onnx: int | None = None) -> None:
        if onnx:
            raise NotImplementedError(
                "The old `export_model(onnx=...)` is not available on the new stack. Use "
                "`rlmodule_rnn.Agent(algorithm).export_onnx(path)`, whose graph has other inputs."
            )
        os.makedirs(export_dir, exist_ok=True)
        torch.save(self.module, os.path.join(export_dir, "model.pt"))

    def __getattr__(self, name: str) -> Any:
        module = self.module if "_module" in vars(self) and not name.startswith("__") else None
        if isinstance(module, ScriptedModule):
            return getattr(module.policy, name)
        if module and name not in _OF_THE_LEARNER and hasattr(own := self._old_policy(), name):
            return getattr(own, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: object) -> None:
        """`policy.cur_lr = ...` changed training, and here would change nothing."""
        if name in _OF_THE_LEARNER:
            raise no_member("policy", name, _TO_CHANGE_LEARNING)
        is_built = "observation_space_struct" in vars(self)
        if is_built and isinstance(self.module, ScriptedModule):
            setattr(self.module.policy, name, value)
        elif is_built and (own := self._old_policy()):
            setattr(own, name, value)
        else:
            super().__setattr__(name, value)
