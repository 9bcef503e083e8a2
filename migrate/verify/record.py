"""The job that records one legacy class."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import ray
import torch
from ray.rllib.models.catalog import MODEL_DEFAULTS
from ray.rllib.models.modelv2 import ModelV2

from migrate.sandbox.child import serialization
from migrate.sandbox.child.choosing import ChosenSpaces, choose_spaces
from migrate.sandbox.child.envs import RecordingEnv
from migrate.sandbox.child.errors import CannotCheck, first_success
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.sampler import (
    RolloutStep,
    Sampler,
    call,
    custom_distribution,
    legacy_config,
)
from migrate.sandbox.child.spaces import encode_space, to_arrays
from migrate.sandbox.child.tensors import seed_everything, to_numpy
from migrate.sandbox.child.weights import copy_of_weights, is_lazy, load_strictly, perturb
from migrate.verify.batches import cut_into_rows, record_passes

if TYPE_CHECKING:
    from gymnasium import Space


_MADE_UP_LENGTHS = [18, 7, 3]
_REAL_LENGTHS = [200, 50, 7]


def record(job: Job, loader: Loader, file: str) -> dict[str, Any]:
    cls, settings = loader.load(job.module, job.qualname), job.settings
    chosen = choose_spaces(cls, settings, loader, lambda env: Sampler(cls, settings).play(env, [2]))
    scenarios = made_up_scenarios(chosen, settings)
    if chosen.env is not None:
        caveat = "made-up episodes were played, not the env's"
        scenarios = [
            Scenario(chosen.env, _REAL_LENGTHS, 0.5),
            Scenario(chosen.env, scenarios[-1].lengths, 0.05, "episodes were cut short"),
            *(one._replace(caveat=caveat) for one in scenarios),
        ]
    kept = {key: value for key, value in settings.items() if key != "checkpoint"}
    serialization.save(
        file, {**record_class(cls, settings, chosen, scenarios, loader), "settings": kept}
    )
    config = settings["model_config"]
    if "checkpoint" in settings:  # Its config lists every default too.
        config = {k: v for k, v in config.items() if v != MODEL_DEFAULTS.get(k)}
    return {"failures": [asdict(failure) for failure in loader.failures], "model_config": config}


def record_class(
    cls: type,
    settings: dict[str, Any],
    chosen: ChosenSpaces,
    scenarios: list[Scenario],
    loader: Loader,
) -> dict[str, Any]:
    """A recording without its settings, of the first scenario that the class can play."""
    encoded = list(map(encode_space, chosen.spaces))
    max_seq_len = legacy_config(settings["model_config"])["max_seq_len"]
    scenario, result, error = first_success(lambda one: _play(cls, settings, one), scenarios)
    sampler, weights, played = result
    notes = chosen.notes
    if sampler.met_late_views:
        notes.append(
            "Ray 2's old stack gave this model its past actions and rewards one step late "
            "in rollouts, though not in training. Both sides got them on time."
        )
    if error:
        notes.append(f"After {loader.explain(error)}, {scenario.caveat}.")
    custom = custom_distribution(settings["model_config"])
    return {
        "distribution": custom and f"{custom.__module__}:{custom.__qualname__}",
        "class": cls.__name__,
        "ray": ray.__version__,
        "spaces": encoded,
        "origin": chosen.origin,
        "real_episodes": not isinstance(scenario.env, RandomEnv),
        "plain_dicts": played.returns_plain_dicts,
        "notes": notes,
        **_results(sampler, weights, played, max_seq_len),
    }


class Scenario(NamedTuple):
    env: Any
    lengths: list[int]
    #: Of the noise on the weights.
    strength: float
    caveat: str = ""


def made_up_scenarios(chosen: ChosenSpaces, settings: dict[str, Any]) -> list[Scenario]:
    """The best first."""
    max_seq_len = legacy_config(settings["model_config"])["max_seq_len"]
    wild, tame = (RandomEnv(*chosen.spaces, tame) for tame in (False, True))
    short = [min(length, max_seq_len) for length in _MADE_UP_LENGTHS]
    return [
        Scenario(wild, _MADE_UP_LENGTHS, 0.5),
        Scenario(wild, short, 0.5, "episodes were cut at max_seq_len"),
        Scenario(tame, short, 0.05, "only small positive observations and full masks were used"),
    ]


def _play(
    cls: type, settings: dict[str, Any], scenario: Scenario
) -> tuple[Sampler, Any, RecordingEnv]:
    sampler, used = Sampler(cls, settings), Sampler(cls, settings)
    sampler.build(scenario.env)
    used.play(scenario.env, [1])
    model = sampler.model
    if any(map(is_lazy, model.parameters())) or [*used.model.state_dict()] != [*model.state_dict()]:
        sampler.play(scenario.env, [1])  # Its first forward pass makes layers.
    if "checkpoint" in settings:
        load_strictly(model, serialization.load(settings["checkpoint"])["weights"])
    else:
        perturb(model, scenario.strength)
    return sampler, copy_of_weights(model), sampler.play(scenario.env, scenario.lengths)


def _results(
    sampler: Sampler, weights: dict[str, torch.Tensor], played: RecordingEnv, max_seq_len: int
) -> dict[str, Any]:
    model, steps = sampler.model, iter(sampler.steps)
    by_episode = [[next(steps) for _ in episode["rewards"]] for episode in played.episodes]
    rows = cut_into_rows([len(own) for own in by_episode], max_seq_len)
    return {
        "weights": {key: to_numpy(value) for key, value in weights.items()},
        "initial_state": [to_numpy(x[0]) for x in by_episode[0][0].state_in],
        "episodes": [_episode(played.action_space, *x) for x in zip(played.episodes, by_episode)],
        "is_random": _is_random(model, sampler.steps[0]),
        "rows": rows,
        "passes": record_passes(model, [by_episode[e][a:b] for e, a, b in rows], weights),
    }


def _episode(actions: Space, played: dict[str, Any], steps: list[RolloutStep]) -> dict[str, Any]:
    values = [step.value for step in steps if step.value is not None]
    has_values = len(values) == len(steps)
    if has_values and sum(map(len, values)) != len(steps):
        raise CannotCheck(
            "value_function returns several values for a step; RLlib's learners take one"
        )
    return {
        "obs": _stacked(played["obs"]),
        "env_actions": _stacked(played["env_actions"]),
        "actions": _stacked([to_arrays(actions, step.action) for step in steps]),
        "rewards": np.array(played["rewards"]),
        "terminated": played["terminated"],
        "logits": np.stack([step.logits for step in steps]),
        "distribution": {
            name: np.stack([step.distribution[name] for step in steps])
            for name in steps[0].distribution
            if all(name in step.distribution for step in steps)
        },
        "values": np.concatenate(values) if has_values else None,
        "state": _stacked([[x.reshape(-1) for x in step.state_out] for step in steps]),
    }


def _stacked(steps: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(parts) for parts in zip(*steps)]


def _is_random(model: ModelV2, step: RolloutStep) -> bool:
    """Whether it draws random numbers even in eval mode."""
    outputs = []
    for seed in (0, 0, 1):
        seed_everything(seed)
        with torch.no_grad(), contextlib.suppress(Exception):
            seq_lens = torch.ones(1).long() if step.state_in else None
            logits, values, state = call(model, step.inputs, step.state_in, seq_lens)
            parts = [to_numpy(x).ravel() for x in (logits, values, *state) if x is not None]
            outputs.append(np.concatenate(parts))
    if len(outputs) < 3:
        return False
    if not np.array_equal(outputs[0], outputs[1]):
        raise CannotCheck(
            "the same step gives other outputs each time, so it keeps state on itself or has a "
            "generator of its own. RLlib trains only on state that `get_initial_state` declares"
        )
    return not np.array_equal(outputs[1], outputs[2])
