"""Any RLModule, fed by the new stack's env runner."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
import tree
from gymnasium import Env
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from torch import Tensor

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import LENGTHS, Harness, Prediction, StepInputs, shaped_like
from migrate.sandbox.child.envs import RecordingEnv
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.tensors import concatenate, copy_batch
from migrate.sandbox.new_stack import Intercepted, local_runner, training_spec
from rlmodule_rnn.modules.base import independent_copy
from rlmodule_rnn.ported.adapter.unroll import at_once


class ModuleHarness(Harness):
    def __init__(
        self,
        module: RLModule | RLModuleSpec,
        env: Env | None = None,
        observation_filter: str = "NoFilter",
        lengths: list[int] = LENGTHS,
    ) -> None:
        """The weights of a built module are used."""
        if not isinstance(module, (RLModule, RLModuleSpec)):
            raise TypeError(f"Give an RLModule or an RLModuleSpec, not {module!r}.")
        if env is None and module.observation_space is None:
            raise ValueError("The spec has no spaces. Set them, or pass an env.")
        env = env or RandomEnv(module.observation_space, module.action_space, tame=False)
        built = module.unwrapped() if isinstance(module, RLModule) else None
        if built is not None and built.inference_only:
            raise ValueError(
                "An inference-only module cannot train. Pass the learner's module or its spec."
            )
        spec = RLModuleSpec.from_module(built) if built is not None else module
        settings = {"observation_filter": observation_filter}
        config, runner = local_runner(spec, RecordingEnv(env, lengths), settings)
        if built is None:
            built = training_spec(config, runner).build()
        self.model = independent_copy(built).cpu()
        self.observation_space, self.action_space = built.observation_space, built.action_space

        self.structure = self.model.get_initial_state()
        self.initial_state = [
            torch.as_tensor(x).detach()[None] for x in tree.flatten(self.structure)
        ]
        self.steps = []
        self.returns_state = True
        runner.module = Intercepted(self.model, self._explore)
        for _ in lengths:
            runner.sample(num_episodes=1, explore=True)

    def _explore(self, batch: dict[str, Any], **kwargs: object) -> Any:
        inputs = copy_batch({key: x for key, x in batch.items() if key != Columns.STATE_IN})
        self.steps.append(
            tree.map_structure(lambda x: x[:, 0], inputs) if self.initial_state else inputs
        )
        outputs = self.model.forward_exploration(batch, **kwargs)
        self.returns_state &= Columns.STATE_OUT in outputs or not self.initial_state
        return outputs

    def call(
        self, rows: list[list[StepInputs]], state: list[Tensor], trained: Tensor | None = None
    ) -> Prediction:
        shape = len(rows), len(rows[0])
        batch = concatenate(step for row in rows for step in row)
        batch[Columns.LOSS_MASK] = (
            torch.ones(shape).bool().flatten() if trained is None else trained.flatten()
        )
        if state:
            batch = tree.map_structure(lambda x: x.unflatten(0, shape), batch)
            batch[Columns.STATE_IN] = tree.unflatten_as(self.structure, [x.clone() for x in state])
            batch[Columns.SEQ_LENS] = torch.full(shape[:1], shape[1])
        # DQN's train pass is this one, on the next observations too.
        outputs = (self.model._forward if self.is_for_dqn else self.model._forward_train)(batch)
        values = None
        if hasattr(self.model, "compute_values") and not self.is_for_dqn:
            with suppress(NotImplementedError):
                embeddings = outputs.get(Columns.EMBEDDINGS)
                values = self.model.compute_values(batch, embeddings).reshape(shape)
        new_state = outputs.get(Columns.STATE_OUT)
        if state and new_state is None and shape[1] == 1:
            # Many modules return their state only in rollouts.
            new_state = self.model._forward_exploration(batch).get(Columns.STATE_OUT)
        logits = outputs[Columns.ACTION_DIST_INPUTS].reshape(*shape, -1)
        return Prediction(logits, values, state if new_state is None else tree.flatten(new_state))

    def roll_out(self, row: list[StepInputs], state: list[Tensor]) -> Prediction:
        """Through the rollout's own method, which a module may have written apart."""
        logits, values = [], super().roll_out(row, state).values
        for inputs in row:
            batch = copy_batch(inputs)
            if state:
                batch = tree.map_structure(lambda x: x[:, None], batch)
                batch[Columns.STATE_IN] = tree.unflatten_as(self.structure, state)
            outputs = self.model.forward_exploration(batch)
            logits.append(outputs[Columns.ACTION_DIST_INPUTS].reshape(1, 1, -1))
            state = shaped_like(tree.flatten(outputs.get(Columns.STATE_OUT, state)), state)
        return Prediction(torch.cat(logits, dim=1), values, state)

    def mask_in(self, inputs: StepInputs, key: str) -> Tensor:
        return inputs[Columns.OBS][key]

    def log_probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        distribution = self.model.get_train_action_dist_cls().from_logits(logits)
        return distribution.logp(distribution.to_deterministic().sample()), distribution.entropy()

    def findings_of_its_kind(self) -> Iterator[Finding]:
        if not self.returns_state:
            yield self.finding(
                codes.NO_STATE, "it has an initial state, but rollouts return no `state_out`"
            )
        unrolls = getattr(getattr(self.model, "_boundary", None), "unrolls", {})
        if slow := {
            way.__name__.replace("_", " ") for way in unrolls.values() if way is not at_once
        }:
            yield self.finding(codes.UNROLLED, f"sequences are run {min(slow)}", r"def _?forward")
