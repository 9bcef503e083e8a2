"""The job that records one legacy class."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.models.catalog import MODEL_DEFAULTS

from migrate.checkpoint.weights import load_strictly
from migrate.verify import recording, tagged
from migrate.verify.child import CannotCheck, is_out_of_memory
from migrate.verify.legacy import old_names
from migrate.verify.legacy.batches import record_passes
from migrate.verify.legacy.sampler import Sampler, call, legacy_config
from migrate.verify.legacy.spaces import NoSpaces, choose_spaces
from migrate.verify.loader import Loader, TrainingBlocked
from migrate.verify.made_up import MadeUpEnv
from migrate.verify.passes import cut_into_rows, disturb, seed_everything, to_numpy
from migrate.verify.tape import gym

_MADE_UP_LENGTHS = [18, 7, 3]
_REAL_LENGTHS = [200, 50, 7]


def record(job: dict[str, Any]) -> dict[str, Any]:
    old_names.install()
    loader = Loader(job["sources"], old_names.supply_moved_names)
    with loader.active(job["search_paths"]):
        try:
            seed_everything(0)
            cls = loader.load(job["module"], job["qualname"])
            recorded = _Recorder(cls, job, loader).run()
        except (Exception, TrainingBlocked) as error:
            return NoSpaces.as_result(error, loader)
    recording.save(job["recording"], recorded)
    config = job["settings"]["model_config"]
    if "checkpoint" in job["settings"]:  # Its config lists every default too.
        config = {k: v for k, v in config.items() if v != MODEL_DEFAULTS.get(k)}
    return {"failures": [asdict(failure) for failure in loader.failures], "model_config": config}


class _Recorder:
    def __init__(self, cls: type, job: dict[str, Any], loader: Loader) -> None:
        self.original, self.cls = cls, old_names.as_nn_module(cls)
        self.settings, self.loader = job["settings"], loader
        self.config = tagged.untag(self.settings["model_config"], gym.spaces)
        self.notes: list[str] = []

    def _sampler(self) -> Sampler:
        return Sampler(self.cls, self.config, self.settings)

    def _plays(
        self, obs_space: Any, action_space: Any, env: Any
    ) -> list[tuple[Any, list[int], float, str]]:
        """What to try, best first: the env, the episode lengths, the disturbance, and a caveat."""
        wild, tame = (MadeUpEnv(obs_space, action_space, tame) for tame in (False, True))
        short = [min(n, legacy_config(self.config)["max_seq_len"]) for n in _MADE_UP_LENGTHS]
        plays = [
            (wild, _MADE_UP_LENGTHS, 0.5, ""),
            (wild, short, 0.5, "episodes were cut at max_seq_len"),
            (tame, short, 0.05, "only small positive observations and full masks were used"),
        ]
        if env is None:
            return plays
        real = [(env, _REAL_LENGTHS, 0.5, ""), (env, short, 0.05, "episodes were cut short")]
        return real + [(*play[:3], "made-up episodes were played, not the env's") for play in plays]

    def run(self) -> dict[str, Any]:
        chosen = choose_spaces(
            self.original, self.settings, self.loader, lambda env: self._sampler().play(env, [2])
        )
        obs_space, action_space, env = chosen.observation_space, chosen.action_space, chosen.env
        self.notes += chosen.notes
        encoded = [recording.encode_space(space) for space in (obs_space, action_space)]
        errors: list[Exception] = []
        for played, lengths, strength, caveat in self._plays(obs_space, action_space, env):
            try:
                sampler, weights, tape = self._play(played, lengths, strength)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                errors.append(error)
                continue
            if sampler.met_late_views:
                self.notes.append(
                    "Ray 2's old stack gave this model its past actions and rewards one step late "
                    "in rollouts, though not in training. Both sides got them on time."
                )
            if errors:
                self.notes.append(f"After {self.loader.explain(errors[0])}, {caveat}.")
            return {
                "class": self.original.__name__,
                "ray": ray.__version__,
                "settings": {k: v for k, v in self.settings.items() if k != "checkpoint"},
                "spaces": encoded,
                "origin": chosen.origin,
                "real_episodes": played is env,
                "plain_dicts": tape.returns_plain_dicts,
                "notes": self.notes,
                **self._results(sampler, weights, tape),
            }
        raise errors[0]

    def _play(self, env: Any, lengths: list[int], strength: float) -> tuple[Sampler, Any, Any]:
        sampler = self._sampler()
        sampler.build(env)
        trial = self._sampler()
        trial.play(env, [1])
        lazy = any("Uninitialized" in type(p).__name__ for p in sampler.model.parameters())
        if lazy or list(trial.model.state_dict()) != list(sampler.model.state_dict()):
            sampler.play(env, [1])  # Its first forward pass makes layers.
        if "checkpoint" in self.settings:
            load_strictly(sampler.model, recording.load(self.settings["checkpoint"])["weights"])
            weights = {key: value.clone() for key, value in sampler.model.state_dict().items()}
        else:
            weights = disturb(sampler.model, strength)
        return sampler, weights, sampler.play(env, lengths)

    def _results(self, sampler: Sampler, weights: dict[str, Any], tape: Any) -> dict[str, Any]:
        model, steps = sampler.model, iter(sampler.steps)
        by_episode = [[next(steps) for _ in episode["rewards"]] for episode in tape.episodes]
        episodes = []
        for episode, own in zip(tape.episodes, by_episode):
            has_values = all(step.value is not None for step in own)
            episodes.append(
                {
                    "obs": _stacked(episode["obs"]),
                    "env_actions": _stacked(episode["env_actions"]),
                    "actions": _stacked(
                        [recording.to_arrays(tape.action_space, s.action) for s in own]
                    ),
                    "rewards": np.array(episode["rewards"]),
                    "terminated": episode["terminated"],
                    "logits": np.stack([step.logits for step in own]),
                    "values": np.concatenate([step.value for step in own]) if has_values else None,
                    "state": _stacked([[x.reshape(-1) for x in step.state_out] for step in own]),
                }
            )
            if has_values and len(episodes[-1]["values"]) != len(own):
                raise CannotCheck(
                    "value_function returns several values for a step; RLlib's learners take one"
                )
        rows = cut_into_rows(
            [len(own) for own in by_episode], legacy_config(self.config)["max_seq_len"]
        )
        return {
            "weights": {key: to_numpy(value) for key, value in weights.items()},
            "initial_state": [to_numpy(x[0]) for x in by_episode[0][0].state_in],
            "episodes": episodes,
            "is_random": _is_random(model, sampler.steps[0]),
            "rows": rows,
            "passes": record_passes(model, [by_episode[e][a:b] for e, a, b in rows], weights),
        }


def _stacked(steps: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(parts) for parts in zip(*steps)]


def _is_random(model: Any, step: Any) -> bool:
    """Whether it draws random numbers even in eval mode."""
    outputs = []
    for seed in (0, 0, 1):
        seed_everything(seed)
        with torch.no_grad(), contextlib.suppress(Exception):
            seq_lens = torch.ones(1).long() if step.state_in else None
            result = call(model, step.inputs, step.state_in, seq_lens)
            outputs.append(
                np.concatenate(
                    [
                        to_numpy(x).ravel()
                        for x in [result[0], result[1], *result[2]]
                        if x is not None
                    ]
                )
            )
    if len(outputs) < 3:
        return False
    if not np.array_equal(outputs[0], outputs[1]):
        raise CannotCheck(
            "the same step gives other outputs each time, so it keeps state on itself or has a "
            "generator of its own. RLlib trains only on state that `get_initial_state` declares"
        )
    return not np.array_equal(outputs[1], outputs[2])
