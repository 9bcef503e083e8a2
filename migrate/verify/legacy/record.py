"""The job that records one legacy class."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from migrate.verify import recording
from migrate.verify.child import CannotCheck, is_out_of_memory
from migrate.verify.legacy import envs, guess, old_names
from migrate.verify.legacy.batches import record_passes
from migrate.verify.legacy.sampler import Sampler, call, legacy_config
from migrate.verify.loader import Loader, TrainingBlocked
from migrate.verify.passes import cut_into_rows, seed_everything, to_numpy

_MADE_UP_LENGTHS = [18, 7, 3]
_REAL_LENGTHS = [200, 50, 7]
_NO_SPACES_ADVICE = ". No generic spaces fit: give --env, and --model-config if it has options"


class _NoSpaces(Exception):
    """Its cause is the model's error on generic spaces."""


def record(job: dict[str, Any]) -> dict[str, Any]:
    old_names.install()
    loader = Loader(job["sources"], old_names.supply_moved_names)
    with loader.active(job["search_paths"]):
        try:
            seed_everything(0)
            cls = loader.load(job["module"], job["qualname"])
            recorded = _Recorder(cls, job, loader).run()
        except (Exception, TrainingBlocked) as error:
            cause = error.__cause__ if isinstance(error, _NoSpaces) else error
            assert cause is not None
            abstract = isinstance(cause, NotImplementedError) or "abstract" in str(cause)
            advice = "" if cause is error else _NO_SPACES_ADVICE
            return {"error": loader.explain(cause) + advice, "abstract": abstract}
    recording.save(job["recording"], recorded)
    return {"failures": [asdict(failure) for failure in loader.failures]}


def disturb(model: Any, strength: float) -> dict[str, Any]:
    """Move every weight, so that small or zero initial values hide nothing. Returns a copy."""
    random = np.random.RandomState(0)
    with torch.no_grad():
        statistics = [
            b for n, b in model.named_buffers() if n.endswith(("running_mean", "running_var"))
        ]
        for tensor in statistics:
            tensor += torch.as_tensor(random.uniform(0, strength, tuple(tensor.shape))).to(
                tensor.dtype
            )
        for tensor in model.parameters():
            if tensor.is_floating_point() and tensor.numel():
                fan_in = tensor[0].numel() if tensor.dim() > 1 else 10
                noise = random.standard_normal(tuple(tensor.shape)) * strength / fan_in**0.5
                tensor += torch.as_tensor(noise).to(tensor.dtype)
    return {key: value.clone() for key, value in model.state_dict().items()}


class _Recorder:
    def __init__(self, cls: type, job: dict[str, Any], loader: Loader) -> None:
        self.original, self.cls = cls, old_names.as_nn_module(cls)
        self.settings, self.loader = job["settings"], loader
        self.config = self.settings["model_config"]
        self.notes: list[str] = []

    def _sampler(self) -> Sampler:
        return Sampler(self.cls, self.config, self.settings)

    def _spaces(self) -> tuple[Any, Any, Any, str]:
        """The observation and action spaces, the env if it can be played, and their origin."""
        if self.settings.get("env"):
            try:
                env = envs.make_env(self.settings["env"], self.settings.get("env_config", {}))
            except Exception as error:
                raise CannotCheck(f"the env cannot be made: {self.loader.explain(error)}") from None
            if envs.is_multi_agent(env):
                self.notes.append(
                    "The env has several agents: made-up episodes in the first one's spaces ran."
                )
            return (
                *envs.spaces_of(env),
                None if envs.is_multi_agent(env) else env,
                self.settings["env"],
            )
        if self.settings.get("observation_space"):
            names = {**vars(old_names.gym.spaces), "np": np, "inf": np.inf}
            given = [
                eval(self.settings[key], names) for key in ("observation_space", "action_space")
            ]
            return given[0], given[1], None, "[tool.migrate]"

        def attempt(obs_space: Any, action_space: Any) -> None:
            self._sampler().play(envs.MadeUpEnv(obs_space, action_space, tame=True), [2])

        try:
            return (
                *guess.find_spaces(guess.observation_keys(self._class_trees()), attempt),
                None,
                "generic",
            )
        except Exception as error:
            raise _NoSpaces from error

    def _class_trees(self) -> list[ast.ClassDef]:
        trees = []
        for cls in inspect.getmro(self.original):
            file = os.path.realpath(
                getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
            )
            if file in self.loader.sources:
                nodes = ast.walk(ast.parse(Path(self.loader.sources[file]).read_bytes()))
                trees += [
                    n for n in nodes if isinstance(n, ast.ClassDef) and n.name == cls.__name__
                ]
        return trees

    def _plays(
        self, obs_space: Any, action_space: Any, env: Any
    ) -> list[tuple[Any, list[int], float, str]]:
        """What to try, best first: the env, the episode lengths, the disturbance, and a caveat."""
        wild, tame = (envs.MadeUpEnv(obs_space, action_space, tame) for tame in (False, True))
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
        obs_space, action_space, env, origin = self._spaces()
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
                "settings": self.settings,
                "spaces": encoded,
                "origin": origin,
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
    for seed in range(2):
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
    return len(outputs) == 2 and not np.array_equal(outputs[0], outputs[1])
