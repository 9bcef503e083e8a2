"""Plays episodes through the old stack's own worker, preprocessors, filters and policy."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import torch
import tree
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.models.catalog import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.torch_policy import TorchPolicy
from ray.tune.registry import RLLIB_ACTION_DIST, _global_registry

from migrate.sandbox.child.distributions import measures
from migrate.sandbox.child.envs import RecordingEnv, gym
from migrate.sandbox.child.old_names import as_nn_module
from migrate.sandbox.child.q_values import build_q_model
from migrate.sandbox.child.sac import build_sac_model, is_for_sac
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import kind_of, leaves
from migrate.sandbox.child.tensors import copy_batch, seed_everything, to_numpy

if TYPE_CHECKING:
    from gymnasium import Env, Space


WORKER_SETTINGS = ("observation_filter", "normalize_actions", "clip_actions")
_PREVIOUS = ("prev_actions", "prev_rewards")
MODEL_SWITCHES = ("_disable_preprocessor_api", "_disable_action_flattening")
#: As `rlmodule_rnn` spells it, which the old Python cannot import.
IN_MODEL_ONLY = "_in_model_only"


@dataclass
class RolloutStep:
    inputs: dict[str, Any]
    state_in: list[torch.Tensor]
    logits: np.ndarray
    value: np.ndarray | None
    state_out: list[np.ndarray]
    action: Any = None
    #: What a custom distribution made of the logits.
    distribution: dict[str, np.ndarray] = field(default_factory=dict)


def legacy_config(given: dict[str, Any]) -> dict[str, Any]:
    config = copy.deepcopy({**MODEL_DEFAULTS, **given})
    if "lstm_use_prev_action_reward" not in given:
        config["lstm_use_prev_action_reward"] = False  # Its value for as long as it was read.
    options = config.get("custom_model_config") or config.get("custom_options") or {}
    config["custom_model_config"] = options
    config.setdefault("custom_options", options)
    if not custom_distribution(config):
        config["custom_action_dist"] = None
    for switch in MODEL_SWITCHES:
        # The model is told, and the worker is not.
        if config.pop(switch + IN_MODEL_ONLY, False):
            config[switch] = True
    return config


def custom_distribution(config: dict[str, Any]) -> Any:
    name = config.get("custom_action_dist")
    is_known = isinstance(name, str) and _global_registry.contains(RLLIB_ACTION_DIST, name)
    return _global_registry.get(RLLIB_ACTION_DIST, name) if is_known else None


def build_model(cls: type, obs_space: Space, action_space: Space, given: dict[str, Any]) -> Any:
    config = legacy_config(given)
    _, width = ModelCatalog.get_action_dist(action_space, config, framework="torch")
    seed_everything(0)
    is_for_dqn = "q_heads" in given
    if "." in str(given.get("custom_model") or "") and not is_for_dqn:
        # The catalog's way with an import path, which here may not be importable.
        return cls(obs_space, action_space, width, config["custom_model_config"], "default_model")
    if "." not in str(given.get("custom_model") or ""):
        config["custom_model"] = None if getattr(cls, "is_built_in", False) else cls
    build_lstm = torch.nn.LSTM.__init__

    def with_int_size(self: torch.nn.LSTM, input_size: int, *args: Any, **kwargs: Any) -> None:
        # `lstm_use_prev_action` makes it a NumPy integer, which only older torch takes.
        build_lstm(self, int(input_size), *args, **kwargs)

    with mock.patch.object(torch.nn.LSTM, "__init__", with_int_size):
        if is_for_sac(cls, given):
            return build_sac_model(obs_space, action_space, config)
        if is_for_dqn:
            return build_q_model(obs_space, action_space, config)
        return ModelCatalog.get_model_v2(obs_space, action_space, width, config, framework="torch")


def call(
    model: ModelV2, inputs: dict[str, Any], state: list[torch.Tensor], seq_lens: torch.Tensor | None
) -> Any:
    """Logits, values or None, and the new state."""
    batch = SampleBatch(copy_batch(inputs))
    copies = [x.clone() for x in state]
    for window in copies if _has_rllibs_attention(model) else ():
        # Old training passes let gradients reach earlier steps of a sequence. A loop of single
        # steps does the same only if the attention layer cannot detach its memory.
        window.detach = window.clone  # type: ignore[method-assign]
    logits, state_out = model(batch, copies, seq_lens)
    return logits, _values(model), _next_state(model, state, state_out) if state else []


def _has_rllibs_attention(model: ModelV2) -> bool:
    bases = (base for layer in model.modules() for base in type(layer).__mro__)
    return any(base.__name__ == "GTrXLNet" for base in bases)


def _window_shapes(model: ModelV2, count: int) -> list[Any]:
    """For each state that the model takes as a window of earlier steps, the shape of one."""
    views = (model.view_requirements.get(f"state_in_{i}") for i in range(count))
    return [np.shape(x.space) if x and isinstance(x.shift, (str, list)) else None for x in views]


def _next_state(model: ModelV2, state_in: list[torch.Tensor], state_out: list[Any]) -> list[Any]:
    """The old sampler built each window from the steps before."""
    state = list(state_out)
    for i, shape in enumerate(_window_shapes(model, min(len(state_in), len(state)))):
        if shape is not None:
            new = torch.as_tensor(state[i]).reshape(len(state_in[i]), -1, *shape)
            state[i] = torch.cat([state_in[i], new], 1)[:, new.shape[1] :]
    return state


def _values(model: ModelV2) -> Any:
    if getattr(model, "learns_q_values", False):
        return None  # DQN never asked.
    try:
        values = model.value_function()
    except NotImplementedError:
        return None
    return None if values is None else torch.as_tensor(values).reshape(-1)


class _RecordingPolicy(TorchPolicy):
    """A policy without a loss, so that models whose training pass is broken can still act."""

    sampler: Sampler

    def __init__(self, obs_space: Space, action_space: Space, config: dict[str, Any]) -> None:
        sampler = self.sampler
        if sampler.model is None:
            sampler.model = build_model(sampler.cls, obs_space, action_space, sampler.config)
        own = legacy_config(sampler.config)
        distribution, width = ModelCatalog.get_action_dist(action_space, own, framework="torch")
        self._custom: Any = distribution if own["custom_action_dist"] else None
        continuous = "Box" in map(kind_of, leaves(action_space).values())

        def checked_distribution(logits: torch.Tensor, model: ModelV2) -> Any:
            if logits.numel() != width:
                raise ValueError(
                    f"the model returns {logits.numel()} numbers; the action space takes {width}"
                )
            if torch.isnan(logits).any():
                raise FloatingPointError("the model returns NaN")
            if self._custom:
                custom = distribution(logits.reshape(1, width).clone(), model)
                custom.sampled_action_logp = lambda: torch.zeros(1)  # Ray 0.8 did without.
                return custom
            if continuous:  # Perturbed weights give standard deviations that overflow.
                logits = torch.where(
                    logits < -1e3, torch.full_like(logits, -20), logits.clamp(-2, 1)
                )
            return distribution(logits.reshape(1, width), model)

        super().__init__(
            obs_space,
            action_space,
            config,
            model=sampler.model,
            loss=lambda *args: None,
            action_distribution_class=functools.partial(checked_distribution),
        )
        # Models for Ray 1.0 declare this without a space, from which later ones make their padding.
        self.view_requirements["actions"].space = action_space
        sampled = self._get_default_view_requirements()
        for name, requirement in self.view_requirements.items():
            if torch.is_tensor(requirement.space):  # An initial state, which Ray 1 fails on.
                requirement.space = to_numpy(requirement.space)
            # What the old stack's dummy batch would have settled.
            column = requirement.data_col or name
            is_future = isinstance(requirement.shift, int) and requirement.shift > 0
            if is_future or not (column in sampled or column.startswith("state_")):
                requirement.used_for_compute_actions = False
        # Beside a longer window, these two names make Ray 2's sampler give all past actions and
        # rewards one step late, unlike its training batches. Under other names it is right.
        self._aliased = _has_long_window(self.view_requirements)
        for name in _PREVIOUS if self._aliased else ():
            self.view_requirements[name + "_alias"] = self.view_requirements.pop(name)

    def get_initial_state(self) -> list[np.ndarray]:
        seed_everything(0)  # It may be random, and may hold arrays.
        # In Ray 1 a model could declare its state by view requirements alone.
        views = self.model.view_requirements
        declared = (view.space for name, view in views.items() if name.startswith("state_in_"))
        own = [to_numpy(x) for x in self.model.get_initial_state()]
        return own or [np.zeros(np.shape(space), np.float32) for space in declared]

    def is_recurrent(self) -> bool:
        return bool(self.get_initial_state())

    def optimizer(self) -> list[Any]:
        return []

    def compute_actions_from_input_dict(
        self, input_dict: SampleBatch, *args: object, **kwargs: object
    ) -> Any:
        for name in _PREVIOUS if self._aliased else ():
            input_dict[name] = input_dict[name + "_alias"]
        before = {
            key: tree.map_structure(_as_tensor, value)
            for key, value in dict.items(input_dict)
            if all(np.asarray(leaf).dtype != object for leaf in tree.flatten(value))
        }
        steps = self.sampler.steps
        seed_everything(len(steps))
        actions, state_out, extra = super().compute_actions_from_input_dict(
            input_dict, *args, **kwargs
        )
        if self._aliased and not input_dict.accessed_keys.isdisjoint(_PREVIOUS):
            self.sampler.met_late_views = True
        inputs = {k: v for k, v in before.items() if not k.startswith("state_") and k != "seq_lens"}
        count = len(state_out) if self.is_recurrent() else 0
        state_in = [before[f"state_in_{i}"] for i in range(count)]
        logits = np.array(extra["action_dist_inputs"]).reshape(-1)
        action = tree.map_structure(lambda x: np.array(x[0]), actions)
        for i, shape in enumerate(_window_shapes(self.model, count)):
            if shape is not None:  # A window of one step arrives without its axis.
                state_in[i] = state_in[i].reshape(1, -1, *shape)
        new = _next_state(self.model, state_in, state_out) if state_in else []
        new_state = [to_numpy(x[0]) for x in new]
        steps.append(RolloutStep(inputs, state_in, logits, self._value, new_state, action))
        if self._custom:
            steps[-1].distribution = self._measured(logits, action)
        return actions, state_out, extra

    def _measured(self, logits: np.ndarray, action: Any) -> dict[str, np.ndarray]:
        if tree.is_nested(action) and not self.config.get("_disable_action_flattening"):
            action = np.concatenate([np.ravel(part) for part in tree.flatten(action)])
        stored = tree.map_structure(lambda x: _as_tensor(x)[None], action)
        make, found = lambda inputs: self._custom(inputs, self.model), {}
        for name, measure in measures(make, torch.as_tensor(logits)[None], stored).items():
            with contextlib.suppress(NotImplementedError, ValueError):
                found[name] = measure()
        return found

    def extra_action_out(self, *args: object) -> dict[str, Any]:
        values = _values(self.model)
        self._value = None if values is None else to_numpy(values)
        return {}


def _has_long_window(requirements: dict[str, Any]) -> bool:
    for name, requirement in requirements.items():
        shifts = getattr(requirement, "shift_arr", None)  # New in Ray 2.
        if shifts is not None and min(shifts) - ((requirement.data_col or name) == "obs") < -1:
            return True
    return False


def _as_tensor(value: object) -> torch.Tensor:
    tensor = value.clone() if isinstance(value, torch.Tensor) else torch.as_tensor(np.array(value))
    return tensor.float() if tensor.dtype == torch.float64 else tensor


class Sampler:
    """Builds the model once and keeps it; each `play` has a fresh worker."""

    def __init__(self, cls: type, settings: dict[str, Any]) -> None:
        self.cls, self.settings = as_nn_module(cls), settings
        self.config = untag(settings["model_config"], gym.spaces)
        self.model: Any = None
        self.steps: list[RolloutStep] = []
        self.met_late_views = False

    def build(self, env: Env) -> None:
        self._worker(RecordingEnv(env, [1]))

    def play(self, env: Env, lengths: list[int]) -> RecordingEnv:
        recorder = RecordingEnv(env, lengths)
        self.steps = []
        worker = self._worker(recorder)
        while not recorder.is_finished:
            worker.sample()
        del recorder.episodes[len(lengths) :]
        del self.steps[sum(len(episode["rewards"]) for episode in recorder.episodes) :]
        return recorder

    def _worker(self, recorder: RecordingEnv) -> Any:
        policy = type("Policy", (_RecordingPolicy,), {"sampler": self})
        known = {k: v for k, v in legacy_config(self.config).items() if k in MODEL_DEFAULTS}
        known.update(custom_model=None, custom_model_config={}, use_lstm=False, use_attention=False)
        settings = {key: self.settings[key] for key in WORKER_SETTINGS if key in self.settings}
        settings.update(worker_switches(self.config))
        return make_worker(recorder, policy, {**settings, "model": known})


def worker_switches(given: dict[str, Any]) -> dict[str, bool]:
    """Those of a `model` dict that the worker was told of too."""
    return {k: True for k in MODEL_SWITCHES if given.get(k) and not given.get(k + IN_MODEL_ONLY)}


def make_worker(env: Env, policy: type, given: dict[str, Any], defaults: Any = None) -> Any:
    """It samples one episode at a time. `defaults` are an algorithm's, as its Ray has them."""
    settings = {
        "framework": "torch",
        "num_gpus": 0,
        "batch_mode": "complete_episodes",
        "rollout_fragment_length": 1,
        "disable_env_checking": True,
        "normalize_actions": True,
        **given,
    }
    parameters = inspect.signature(RolloutWorker.__init__).parameters
    if "default_policy_class" in parameters:
        config = _config_object(settings, defaults)
        return RolloutWorker(env_creator=lambda _: env, default_policy_class=policy, config=config)
    # Before Ray 2.2 the worker took each setting as an argument of its own.
    from ray.rllib.agents.trainer import COMMON_CONFIG

    arguments = {key: value for key, value in settings.items() if key in parameters}
    if settings.get("_disable_preprocessor_api"):
        arguments["preprocessor_pref"] = None
    return RolloutWorker(
        env_creator=lambda _: env,
        policy_spec=policy,
        policy_config={**copy.deepcopy(defaults or COMMON_CONFIG), **settings},
        model_config=settings["model"],
        **arguments,
    )


def _config_object(settings: dict[str, Any], defaults: Any) -> Any:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    config = AlgorithmConfig() if defaults is None else defaults
    if hasattr(config, "api_stack"):
        config.api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
    config.framework(settings["framework"])
    config.exploration_config = {"type": "StochasticSampling"}
    for key, value in settings.items():
        if key != "framework":
            setattr(config, "lambda_" if key == "lambda" else key, value)
    return config
