"""Runs a `Policy` that only acts, such as a random or rule-based opponent, as an RLModule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import Columns
from ray.rllib.core.rl_module import RLModule, RLModuleSpec

from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.modules.history import HISTORY, HistoryLength
from rlmodule_rnn.ported import preprocessing, views
from rlmodule_rnn.ported.defaults import with_defaults
from rlmodule_rnn.upgrade.handles.policy import Policy, as_array

#: A value of `policies_to_train`: their ids, or a test of an id and a batch.
ToTrain = Collection[str] | Callable[..., bool]

_LEARNING = ("learn_on_batch", "compute_gradients", "postprocess_trajectory", "loss")
_LIBRARIES = ("ray.", "rlmodule_rnn.", "builtins", "abc")


class RandomPolicy(Policy):
    """Draws each action from the action space."""

    def compute_actions(self, obs_batch: Nest, *args: Any, **kwargs: Any) -> Any:
        space = self.action_space
        if self.config.get("ignore_action_bounds") and isinstance(space, spaces.Box):
            space = spaces.Box(-np.inf, np.inf, space.shape)
        return [space.sample() for _ in tree.flatten(obs_batch)[0]], [], {}


def is_scripted(policy_class: object) -> bool:
    """Whether it is built on the bare `Policy`, and so has no model and no loss of RLlib's."""
    names = [cls.__name__ for cls in getattr(policy_class, "__mro__", ()) if _is_rllibs(cls)]
    with_models = ("Torch", "TF", "Eager", "ModulePolicy")
    return "Policy" in names and not any(name.startswith(with_models) for name in names)


def is_trained(config: AlgorithmConfig, name: str, batch: object = None) -> bool:
    chosen = config.policies_to_train
    return chosen(name, batch) if callable(chosen) else chosen is None or name in chosen


def _is_rllibs(cls: type) -> bool:
    return cls.__module__.startswith(_LIBRARIES)


def learning_method(policy_class: type) -> str | None:
    """The first one that uses any name, and so may do more than return a constant."""
    for name in _LEARNING:
        owner = next((cls for cls in policy_class.__mro__ if name in vars(cls)), None)
        if owner and not _is_rllibs(owner):
            if inspect.unwrap(vars(owner)[name]).__code__.co_names:
                return name
    return None


def scripted_spec(
    policy_class: type, settings: Mapping[str, Any], config: AlgorithmConfig
) -> RLModuleSpec:
    """`settings` become the policy's `config`."""
    own = {"policy_class": policy_class, "policy_config": dict(settings), "max_seq_len": 20}
    raw = {"_disable_preprocessor_api": bool(config.get("_disable_preprocessor_api"))}
    return RLModuleSpec(ScriptedModule, model_config=own | raw)


class _NotGiven:
    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: object) -> NoReturn:
        raise NotImplementedError(
            f"The new stack gives a scripted policy no `{self._name}`. Put what it needs into the "
            "observation."
        )

    __getitem__ = __iter__ = __len__ = __bool__ = _refuse


class ScriptedModule(RLModule):
    """Checkpoints name this class by its path."""

    framework, is_scripted = "torch", True
    history_length = HistoryLength(actions=1, rewards=1)

    def __init__(self, *args: object, catalog_class: type | None = None, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)

    def setup(self) -> None:
        model = self.model_config
        self._is_raw = model["_disable_preprocessor_api"]
        space = self.observation_space
        settings = {"framework": "torch", "explore": True, "model": with_defaults({})}
        self.policy = model["policy_class"](
            space if self._is_raw else preprocessing.processed_space(space),
            self.action_space,
            settings | model["policy_config"],
        )
        self._state_count = len(self.policy.get_initial_state())

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return _named(self.policy.get_initial_state())

    def is_stateful(self) -> bool:
        return self._state_count > 0

    def _forward_inference(self, batch: dict[str, Any], **kwargs: object) -> dict[str, Any]:
        return self._act(batch, False, None)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch, True, kwargs.get("t"))

    def _act(self, batch: dict[str, Any], explore: bool, timestep: int | None) -> dict[str, Any]:
        obs, window = batch[Columns.OBS], batch[HISTORY]
        if self.is_stateful():
            obs, window = map_leaves(lambda x: x[:, 0], (obs, window))
        if not self._is_raw:
            obs = preprocessing.preprocess(obs, self.observation_space)
        past = map_leaves(
            lambda x: x[:, -1], views.history_of(window, "actions", self.action_space)
        )
        inputs = {
            Columns.OBS: obs,
            "prev_actions": views.flatten_actions(past, self.action_space),
            "prev_rewards": window["rewards"][:, -1],
        }
        state = batch.get(Columns.STATE_IN, {})
        inputs |= {f"state_in_{i}": state[key] for i, key in enumerate(sorted(state))}
        inputs = map_leaves(as_array, inputs) | {Columns.INFOS: _NotGiven("info_batch")}
        actions, state_out, _ = self.policy.compute_actions_from_input_dict(
            inputs, explore=explore, timestep=timestep, episodes=_NotGiven("episodes")
        )
        outputs = {Columns.ACTIONS: self._batched(actions, len(window["rewards"]))}
        if self.is_stateful():
            outputs = map_leaves(lambda x: x[:, None], outputs)
            outputs[Columns.STATE_OUT] = map_leaves(torch.as_tensor, _named(state_out)) or state
        return outputs | {HISTORY: batch[HISTORY]}

    def _batched(self, actions: Nest, rows: int) -> Any:
        space = self.action_space
        if isinstance(actions, list):
            columns: Any = zip(*(leaf_values(space, one) for one in actions), strict=True)
        else:
            columns = leaf_values(space, actions)
        leaves = [
            torch.as_tensor(np.array(column, leaf.dtype).reshape(rows, *leaf.shape))
            for leaf, column in zip(leaf_spaces(space), columns, strict=True)
        ]
        return nest_values(space, leaves)

    def get_state(self, *args: object, **kwargs: object) -> dict[str, Any]:
        weights = self.policy.get_weights()
        return {"weights": weights} if any(x is not None for x in tree.flatten(weights)) else {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if state:
            self.policy.set_weights(state["weights"])


def _named(state: Sequence[Nest]) -> dict[str, np.ndarray]:
    return {f"state_{i:03}": np.array(as_array(x)) for i, x in enumerate(state or ())}
