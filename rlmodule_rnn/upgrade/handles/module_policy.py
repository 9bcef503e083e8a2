"""What `get_policy` returns: an old policy's members, on a module."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlmodule_rnn._util.statistics import Moments
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.ported.defaults import with_defaults
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.preprocessing import Preprocessor
from rlmodule_rnn.upgrade.envs.spaces import fitted
from rlmodule_rnn.upgrade.handles import acting
from rlmodule_rnn.upgrade.handles.models import as_old_model
from rlmodule_rnn.upgrade.handles.policy import Decisions, Policy, as_array, input_dict_of
from rlmodule_rnn.upgrade.scripted import ScriptedModule


class Home(Protocol):
    """Where a policy's module lives: on a worker, or alone after `Policy.from_checkpoint`."""

    def module(self, name: str, to_edit: bool = False) -> Any: ...
    def config_of(self, name: str) -> Any: ...
    def weights(self, name: str) -> Any: ...
    def rest(self, name: str, with_optimizer: bool = False) -> Converted: ...
    def load(self, name: str, weights: Any, rest: Converted | None = None) -> None: ...


class _NoPreprocessor:
    def __init__(self, space: Any) -> None:
        self.observation_space, self.shape = space, space.shape

    def transform(self, observation: Any) -> Any:
        return observation


class _OldDistribution:
    def __init__(self, distribution: Any, inputs: Any) -> None:
        self._distribution, self.inputs = distribution, inputs
        self.sample, self.logp = distribution.sample, distribution.logp
        self.entropy = distribution.entropy

    def deterministic_sample(self) -> Any:
        return self._distribution.to_deterministic().sample()

    def kl(self, other: _OldDistribution) -> Any:
        return self._distribution.kl(other._distribution)


class ModulePolicy(Policy):
    def __init__(self, home: Home, name: str) -> None:
        self._home, self._name = home, name
        module = self.module
        self._env_space, self.action_space = acting.spaces_of(module)
        self.action_space_struct = get_base_struct_from_space(self.action_space)
        is_old = isinstance(module, (PortedModule, ScriptedModule))
        is_raw = not is_old or with_defaults(module.model_config)["_disable_preprocessor_api"]
        self.preprocessor: Any = (_NoPreprocessor if is_raw else Preprocessor)(self._env_space)
        self.observation_space = self.preprocessor.observation_space
        self.observation_space_struct = get_base_struct_from_space(self.observation_space)

    @property
    def module(self) -> Any:
        return self._home.module(self._name)

    @property
    def model(self) -> Any:
        return as_old_model(self._home.module(self._name, to_edit=True))

    @cached_property
    def config(self) -> Any:
        return self._home.config_of(self._name)

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    @property
    def global_timestep(self) -> int:  # type: ignore[override]
        return self._home.rest(self._name).env_steps

    @property
    def view_requirements(self) -> Any:  # type: ignore[override]
        return self.module.view_requirements

    def dist_class(self, inputs: Any, model: Any = None) -> _OldDistribution:
        cls = self.module.get_exploration_action_dist_cls()
        return _OldDistribution(cls.from_logits(torch.as_tensor(inputs)), inputs)

    def filtered(self, flat: Any, update: bool = False) -> Any:
        """By the filter's statistics as they are now."""
        statistics: Moments | None = self._home.rest(self._name).statistics
        return flat if statistics is None else statistics.standardise(flat).astype(flat.dtype)

    def prepared(self, observation: Any) -> Any:
        """One observation of the env as the policy takes it."""
        return self.filtered(self.preprocessor.transform(fitted(self._env_space, observation)))

    def compute_actions(
        self,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        info_batch: Any = None,
        episodes: Any = None,
        explore: bool | None = None,
        timestep: Any = None,
        **kwargs: Any,
    ) -> Decisions:
        inputs = input_dict_of(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        return self.compute_actions_from_input_dict(inputs, explore, timestep)

    def compute_actions_from_input_dict(
        self, input_dict: Any, explore: bool | None = None, timestep: Any = None, **kwargs: Any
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
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = True,
    ) -> Any:
        if not actions_normalized:
            raise NotImplementedError("Pass the policy's own actions, from between -1 and 1.")
        inputs = input_dict_of(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        return acting.log_likelihoods(self.module, inputs, actions)

    def get_initial_state(self) -> list[Any]:
        module = self.module
        state = [as_array(x).copy() for x in module.get_initial_state().values()]
        return [window[-1] for window in state] if acting.has_attention(module) else state

    def get_weights(self) -> Any:
        return self._home.weights(self._name)

    def set_weights(self, weights: Any) -> None:
        self._home.load(self._name, weights)

    def get_state(self) -> dict[str, Any]:
        rest = self._home.rest(self._name, with_optimizer=True)
        return {"weights": self.get_weights(), "global_timestep": rest.env_steps, "rest": rest}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """With `get_state`'s filter statistics and optimizer, or with weights alone."""
        self._home.load(self._name, state.get("weights", state), state.get("rest"))

    def export_checkpoint(self, export_dir: str | os.PathLike[str]) -> None:
        """A folder for `Policy.from_checkpoint` and for `rlmodule_rnn.Agent.from_checkpoint`."""
        folder = Path(export_dir).resolve()
        self.module.save_to_path(folder)
        self._home.rest(self._name).write(folder)

    def export_model(self, export_dir: str | os.PathLike[str], onnx: Any = None) -> None:
        if onnx:
            raise NotImplementedError(
                "The old `export_model(onnx=...)` is not available on the new stack. Use "
                "`rlmodule_rnn.Agent(algorithm).export_onnx(path)`, whose graph has other inputs."
            )
        os.makedirs(export_dir, exist_ok=True)
        torch.save(self.module, os.path.join(export_dir, "model.pt"))

    def __getattr__(self, name: str) -> Any:
        module = self.module if "_home" in vars(self) and not name.startswith("__") else None
        if isinstance(module, ScriptedModule):
            return getattr(module.policy, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """`policy.cur_lr = ...` changed training, and here would change nothing."""
        if name in _OF_THE_LEARNER:
            raise AttributeError(
                f"The old `policy.{name}` is not available on the new stack. Give the config a "
                "schedule, or change the Learner with `algorithm.learner_group.foreach_learner`."
            )
        if "observation_space_struct" in vars(self) and isinstance(self.module, ScriptedModule):
            setattr(self.module.policy, name, value)
        else:
            super().__setattr__(name, value)


_OF_THE_LEARNER = frozenset(
    "cur_lr entropy_coeff exploration kl_coeff lr_schedule _lr_schedule entropy_coeff_schedule "
    "_entropy_coeff_schedule _optimizers".split()
)
