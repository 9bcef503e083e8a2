"""Holds a module to a recording of its legacy class."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree
from numpy.typing import ArrayLike
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS, QF_TARGET_NEXT_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.sandbox.child.distributions import measures
from migrate.sandbox.child.errors import describe_error, is_out_of_memory
from migrate.sandbox.child.tensors import (
    concatenate,
    copy_batch,
    gradient_summary,
    seed_everything,
    to_numpy,
)
from migrate.sandbox.differences import compare, compare_gradients
from migrate.verify.replay import Replay, is_for_dqn
from rlmodule_rnn.ported.adapter import unroll

Arrays = dict[str, Any]
#: Each is an episode and a step in it.
Steps = list[tuple[int, int]]
_TRAINING_PASSES, _STEPS_AFTER_TRAINING = 2, 4


@dataclass
class Outcome:
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    largest_error: float = 0.0
    why_unfinished: str | None = None


def compare_with_recording(
    cls: type,
    recorded: dict[str, Any],
    connectors: Callable[..., object] | None = None,
    explain: Callable[[BaseException], str] = lambda error: describe_error(error, [""]),
) -> Outcome:
    checker = _Checker(recorded, explain)
    stages: dict[str, Callable[[], None]] = {
        "building it": lambda: checker.build(cls, connectors),
        "rollouts": checker.check_rollouts,
        "the action distribution": checker.check_distribution,
        "a padded batch": checker.check_batch,
        "the target network": checker.check_target,
        "training mode": checker.check_training,
        "acting after training": checker.check_copies,
    }
    for name, check in stages.items():
        try:
            check()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            checker.differences.append(f"the port fails in {name}: {explain(error)}")
        if checker.differences or checker.outcome.why_unfinished:
            break  # Later stages would only repeat the difference.
    return checker.outcome


class _Checker:
    def __init__(self, recorded: dict[str, Any], explain: Callable[[BaseException], str]) -> None:
        self.recorded, self.explain = recorded, explain
        self.outcome = Outcome()
        self.differences, self.notes = self.outcome.differences, self.outcome.notes
        self.episodes = recorded["episodes"]
        self.steps = [
            (e, t)
            for e, episode in enumerate(self.episodes)
            for t in range(len(episode["rewards"]))
        ]
        self.batch_steps = [(e, t) for e, start, end in recorded["rows"] for t in range(start, end)]
        self.has_values = all(episode["values"] is not None for episode in self.episodes)
        self.is_stateful = bool(recorded["initial_state"])
        self.is_for_dqn = is_for_dqn(recorded)

    def expect(
        self, what: str, found: ArrayLike, expected: ArrayLike, steps: Steps | None = None
    ) -> None:
        def where(row: int) -> str:
            return f" in episode {steps[row][0] + 1} at step {steps[row][1]}" if steps else ""

        what = what.replace("logits", "Q values") if self.is_for_dqn else what
        result = compare(found, expected, where)
        if result.problem:
            self.differences.append(f"{what}: {result.problem}")
        else:
            self.outcome.largest_error = max(self.outcome.largest_error, result.largest)

    def rollout_outputs(self, steps: Steps) -> Arrays:
        def column(name: str) -> np.ndarray:
            return np.stack([self.episodes[e][name][t] for e, t in steps])

        return {"logits": column("logits"), "values": column("values") if self.has_values else None}

    def expect_rollout(self, key: str, place: str, found: np.ndarray, steps: Steps) -> None:
        self.expect(f"{key} {place}", found, self.rollout_outputs(steps)[key], steps)

    def expect_state(self, place: str, state: Iterable[np.ndarray], steps: Steps) -> None:
        for i, found in enumerate(state):
            expected = np.stack([self.episodes[e]["state"][i][t] for e, t in steps])
            self.expect(f"state {i} {place}", found.reshape(len(found), -1), expected, steps)

    def build(self, cls: type, connectors: object) -> None:
        self.replay = Replay(cls, self.recorded, connectors)
        self.module, self.acting = self.replay.module, self.replay.acting
        self.replay.load(self.recorded["weights"])
        self.state_keys = list(self.module.get_initial_state())

    def state_list(self, state: dict[str, Any]) -> list[np.ndarray]:
        return [to_numpy(x) for key in self.state_keys for x in tree.flatten(state[key])]

    def check_rollouts(self) -> None:
        replay = self.replay
        replay.play()
        first = replay.batches[0].get(Columns.STATE_IN, {})
        initial, expected = [x[0] for x in self.state_list(first)], self.recorded["initial_state"]
        if len(initial) != len(expected):
            self.differences.append(f"state: {len(initial)} tensors instead of {len(expected)}")
            return
        for i, pair in enumerate(zip(initial, expected, strict=True)):
            self.expect(f"initial state {i}", *(x.reshape(-1) for x in pair))

        def stored(name: str) -> list[Any]:
            return [episode.get_extra_model_outputs(name) for episode in replay.episodes]

        logits = np.concatenate(stored(Columns.ACTION_DIST_INPUTS))
        self.expect_rollout("logits", "in rollouts", logits, self.steps)
        if self.is_stateful:
            states = zip(*map(self.state_list, stored(Columns.STATE_OUT)), strict=True)
            self.expect_state("in rollouts", map(np.concatenate, states), self.steps)
        for i, parts in enumerate(zip(*replay.env.received, strict=True)):
            actions = np.concatenate([episode["env_actions"][i] for episode in self.episodes])
            self.expect("actions that the env gets", np.stack(parts), actions, self.steps)

        greedy, values = [], []
        self.module.eval()
        with torch.no_grad():
            for number, batch in enumerate(replay.batches):
                seed_everything(number)
                outputs = self.acting.forward_inference(copy_batch(batch))
                greedy.append(to_numpy(outputs[Columns.ACTION_DIST_INPUTS]).reshape(-1))
            # Backwards, and after the first, so that the call before was never on the same step.
            self.module.forward_inference(copy_batch(replay.batches[0]))
            for number, batch in [*enumerate(replay.batches)][::-1] if self.has_values else ():
                seed_everything(number)
                values.append(to_numpy(self.module.compute_values(copy_batch(batch))).reshape(-1))
        if not self.differences:
            self.expect_rollout("logits", "in inference", np.stack(greedy), self.steps)
        if self.has_values:
            self.expect_rollout("values", "in rollouts", np.concatenate(values[::-1]), self.steps)

    def check_distribution(self) -> None:
        """Each follows the forward pass of its step, whose attributes it may read."""
        expected = [episode.get("distribution", {}) for episode in self.episodes]
        found: dict[str, list[np.ndarray]] = {
            x: [] for x in expected[0] if all(x in e for e in expected)
        }
        make = self.acting.get_exploration_action_dist_cls().from_logits
        for number, (e, t) in enumerate(self.steps if found else ()):
            seed_everything(number)
            outputs = self.acting.forward_inference(copy_batch(self.replay.batches[number]))
            action = self.replay.episodes[e].get_actions(t)
            action = tree.map_structure(lambda x: torch.as_tensor(np.array(x)), action)
            asked = measures(make, outputs[Columns.ACTION_DIST_INPUTS], action)
            for name, rows in found.items():
                rows.append(asked[name]())
        for name, rows in found.items():
            old = np.concatenate([own[name] for own in expected])
            self.expect(f"{name} of the distribution", np.stack(rows), old, self.steps)
        if found:
            self.notes.append(
                f"Of its action distribution, these were compared: {', '.join(found)}."
            )

    def real_steps(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs[self.batch[Columns.LOSS_MASK].bool()] if self.is_stateful else outputs

    def run_batch(self, training: bool) -> Arrays:
        batch = copy_batch(self.batch)
        self.replay.load(self.recorded["weights"])
        seed_everything(0)
        with torch.set_grad_enabled(training):
            self.module.train(training)
            run = self.module.forward_train if training else self.module._forward_train
            outputs = run(batch)
            values = None
            if self.has_values:
                if Columns.EMBEDDINGS not in outputs:
                    seed_everything(0)
                values = self.module.compute_values(batch, outputs.get(Columns.EMBEDDINGS))
        before, after = tree.flatten(self.batch), tree.flatten(batch)
        if len(before) != len(after) or not all(map(_is_same, before, after)):
            self.differences.append("the port changes the batch that it is given")
        logits = self.real_steps(
            outputs[QF_PREDS if self.is_for_dqn else Columns.ACTION_DIST_INPUTS]
        )
        return {"logits": logits, "values": None if values is None else self.real_steps(values)}

    def expect_one_of(self, place: str, found: Arrays, candidates: list[Arrays]) -> Arrays:
        found = {key: None if x is None else to_numpy(x) for key, x in found.items()}
        expected = next((c for c in candidates if _agree(found, c)), candidates[0])
        for key in ("logits", "values"):
            self.expect(f"{key} {place}", found[key], expected[key], self.batch_steps)
        return expected

    def faithful_ways(self) -> list[str]:
        """The legacy ways of running a batch that the port may follow."""
        passes = self.recorded["passes"]["eval"]
        if not self.is_stateful:
            return list(passes)
        if self.recorded["is_random"]:
            return [way for way in passes if way != "at_once"]
        rollouts = self.rollout_outputs(self.batch_steps)
        return [way for way, outputs in passes.items() if _agree(outputs, rollouts)]

    def check_batch(self) -> None:
        self.batch = self.replay.training_batch(self.recorded["rows"])
        passes, rollouts = self.recorded["passes"]["eval"], self.rollout_outputs(self.batch_steps)
        ways, is_random = self.faithful_ways(), self.recorded["is_random"]
        if self.is_stateful and not is_random:
            candidates = [rollouts]
            if "at_once" not in ways:
                fault = "disagrees with its own rollouts" if "at_once" in passes else "fails"
                self.notes.append(
                    f"On whole sequences the legacy model {fault}. "
                    "The port trains as it rolled out."
                )
        else:
            candidates = [passes[way] for way in ways] or [rollouts]
            if not is_random and not _agree(candidates[0], rollouts):
                self.notes.append(
                    "On both sides a row's outputs depend on the other rows of the batch."
                )
        try:
            found = self.run_batch(training=False)
        except Exception as error:
            if passes or is_out_of_memory(error):
                raise
            self.outcome.why_unfinished = (
                f"it fails on a batch of several rows, as the legacy model does: "
                f"{self.explain(error)}"
            )
            return
        self.expect_one_of("on a padded batch", found, candidates)
        if self.is_stateful and not is_random and not self.differences:
            self.check_several_envs()
            if "at_once" in ways:
                with _never_unrolled(self.module):
                    found = self.run_batch(training=False)
                self.expect_one_of("on whole sequences", found, candidates)

    def check_several_envs(self) -> None:
        numbers = [self.steps.index((e, end - 1)) for e, _, end in self.recorded["rows"]]
        batch = concatenate(self.replay.batches[n] for n in numbers)
        outputs = self.acting.forward_inference(batch)
        steps = [self.steps[n] for n in numbers]
        logits = to_numpy(outputs[Columns.ACTION_DIST_INPUTS])[:, 0]
        self.expect_rollout("logits", "with several envs", logits, steps)
        self.expect_state("with several envs", self.state_list(outputs[Columns.STATE_OUT]), steps)

    def check_target(self) -> None:
        """Freshly loaded, it must give each step the Q values that the next had in its rollout."""
        if not self.is_for_dqn or self.recorded["is_random"]:
            return
        faithful = self.recorded["passes"]["eval"].values()
        rollouts = self.rollout_outputs(self.batch_steps)
        if not any(_agree(way, rollouts) for way in faithful):
            return
        self.module.eval()
        with torch.no_grad():
            outputs = self.module._forward_train(copy_batch(self.batch))
        found = to_numpy(self.real_steps(outputs[QF_TARGET_NEXT_PREDS]))
        goes_on = [t + 1 < len(self.episodes[e]["rewards"]) for e, t in self.batch_steps]
        if steps := [(e, t + 1) for e, t in compress(self.batch_steps, goes_on)]:
            self.expect_rollout("logits", "of the target network", found[goes_on], steps)

    def check_training(self) -> None:
        passes = self.recorded["passes"]["train"]
        candidates = [passes[way] for way in self.faithful_ways() if way in passes]
        if not candidates:
            self.notes.append(
                "The legacy model fails in training mode, so that mode was not compared."
            )
            return
        found = self.run_batch(training=True)
        expected = self.expect_one_of("in training mode", found, candidates)
        if self.differences:
            return
        references = [
            c["gradients"] for c in candidates if "gradients" in c and _agree(c, expected)
        ]
        if not references:
            self.notes.append(
                "The legacy model's backward pass fails, so gradients were not compared."
            )
            return
        gradients = gradient_summary(self.module, found["logits"], found["values"])
        problems = [compare_gradients(gradients, reference) for reference in references]
        if all(problems):
            self.differences.append(f"gradients: {problems[0]}")

    def check_copies(self) -> None:
        """One worker had one model, so whatever training did to it showed in its rollouts."""
        tracked = getattr(self.module, "_unregistered", None)
        if tracked and tracked.drifting:
            self.differences.append(tracked.drift_message(self.module))
            return
        try:
            for _ in range(_TRAINING_PASSES):
                self.module.forward_train(copy_batch(self.batch))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return  # The stage before has judged that.
        self.replay.sync()

        def logits(module: RLModule) -> np.ndarray:
            rows = []
            for number, batch in enumerate(self.replay.batches[:_STEPS_AFTER_TRAINING]):
                seed_everything(number)
                outputs = module.forward_inference(copy_batch(batch))
                rows.append(to_numpy(outputs[Columns.ACTION_DIST_INPUTS]).reshape(-1))
            return np.stack(rows)

        if problem := compare(logits(self.acting), logits(self.module)).problem:
            self.differences.append(
                f"after training, the copy that acts differs from the one that learns: {problem}. "
                "Keep what training changes in a buffer, with `register_buffer`"
            )


def _agree(found: Arrays, expected: Arrays) -> bool:
    return not any(compare(found[key], expected[key]).problem for key in ("logits", "values"))


def _is_same(before: object, after: object) -> bool:
    return not torch.is_tensor(before) or compare(to_numpy(after), to_numpy(before)).problem is None


@contextmanager
def _never_unrolled(module: RLModule) -> Iterator[None]:
    """A port falls back to single steps, which would hide a fault in its sequence pass."""
    boundary = getattr(module, "_boundary", None)
    if boundary is None:
        yield
        return
    forced = dict.fromkeys(boundary.unrolls, unroll.at_once)
    with mock.patch.multiple(boundary, unrolls=forced, audits=False):
        yield
