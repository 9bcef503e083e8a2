"""Lets `algorithm.add_module` take a spec as the config would. Checkpoints name the callback."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.learner import Learner
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import running
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.modules.random_play import RandomModule
from rlmodule_rnn.ported.configuring import model_config_of

_SPACES = ("observation_space", "action_space")


def complete_added_modules(*, algorithm: Algorithm, **kwargs: object) -> None:
    algorithm.add_module = partial(_add_module, algorithm)


def arguments_by_module(algorithm: Algorithm) -> dict[str, tuple[type, dict[str, Any]]]:
    """The class of each of the learner's modules, and what it was built with."""

    def of(learner: Learner) -> dict[str, Any]:
        modules = {name: module.unwrapped() for name, module in learner.module.items()}
        return {name: (type(x), x.get_ctor_args_and_kwargs()[1]) for name, x in modules.items()}

    return next(iter(algorithm.learner_group.foreach_learner(of))).get()


def trained_without(config: AlgorithmConfig, names: set[str], chosen: Any = None) -> Any:
    """`policies_to_train`, or `chosen` in its place, less these."""
    chosen = config.policies_to_train if chosen is None else chosen
    if callable(chosen):
        return lambda name, batch=None: name not in names and chosen(name, batch)
    return [name for name in (config.policies if chosen is None else chosen) if name not in names]


def _add_module(
    algorithm: Algorithm, module_id: str, module_spec: RLModuleSpec, **options: Any
) -> Any:
    spec, cls = module_spec, module_spec.module_class
    if cls and issubclass(cls, (BaseModule, RandomModule)):
        missing = [kind for kind in _SPACES if getattr(spec, kind) is None]
        mapping = options.get("new_agent_to_module_mapping_fn")
        found = {kind: _space_for(algorithm, module_id, kind, mapping) for kind in missing}
        if missing:  # Then it is no copy of a module that has the config's settings already.
            found["model_config"] = algorithm.config.model_config | model_config_of(spec)
        spec = dataclasses.replace(spec, **found)
    if cls is not RandomModule:
        return type(algorithm).add_module(algorithm, module_id, spec, **options)
    key = "new_should_module_be_updated"
    options[key] = trained_without(algorithm.config, {module_id}, options.get(key))
    running.add_module_that_does_not_learn(algorithm, module_id, spec, **options)
    return _ray.explicit_spec(algorithm.config)


def _space_for(
    algorithm: Algorithm, name: str, kind: str, mapping: Callable[..., str] | None
) -> Any:
    """That of all modules, or else of those whose agents it takes over."""
    spaces = {own: given[kind] for own, (_, given) in arguments_by_module(algorithm).items()}
    found = list(spaces.values())
    if mapping and any(space != found[0] for space in found):
        earlier, episode = algorithm.config.policy_mapping_fn, MultiAgentEpisode()
        agents = algorithm.spaces["__env_single__"][0]
        found = [
            spaces[earlier(agent, episode)] for agent in agents if mapping(agent, episode) == name
        ]
    if not found or any(space != found[0] for space in found):
        raise ValueError(f"The modules differ in their {kind}, so set `spec.{kind}` for {name!r}.")
    return found[0]
