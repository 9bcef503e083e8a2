"""A legacy model, built and fed by the real old stack."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from gymnasium import Env
from ray.rllib.models.modelv2 import restore_original_dimensions
from torch import Tensor

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import Harness, Prediction, StepInputs, one_line
from migrate.sandbox.child import sampler
from migrate.sandbox.child.tensors import concatenate
from rlmodule_rnn.layers.masks import choice_sizes


class LegacyHarness(Harness):
    def __init__(self, cls: type, env: Env, settings: dict[str, Any], lengths: list[int]) -> None:
        player = sampler.Sampler(cls, settings)
        player.play(env, lengths)
        self.model = player.model
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.steps = [step.inputs for step in player.steps]
        self.initial_state = player.steps[0].state_in

    def call(
        self, rows: list[list[StepInputs]], state: list[Tensor], trained: Tensor | None = None
    ) -> Prediction:
        inputs = concatenate(step for row in rows for step in row)
        shape = len(rows), len(rows[0])
        seq_lens = torch.full(shape[:1], shape[1]) if state else None
        logits, values, new_state = sampler.call(self.model, inputs, state, seq_lens)
        if values is not None:
            values = values.expand(shape[0] * shape[1]).reshape(shape)
        return Prediction(logits.reshape(*shape, -1), values, list(new_state))

    def mask_in(self, inputs: StepInputs, key: str) -> Tensor:
        return restore_original_dimensions(inputs["obs"], self.model.obs_space, "torch")[key]

    def log_probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        parts = [
            torch.distributions.Categorical(logits=part, validate_args=False)
            for part in logits.split(choice_sizes(self.action_space), dim=-1)
        ]
        first = torch.stack([part.logits.max(-1).values for part in parts]).sum(0)
        return first, torch.stack([part.entropy() for part in parts]).sum(0)

    def findings_of_its_kind(self) -> Iterator[Finding]:
        if self.initial_state:
            try:
                sampler.call(self.model, self.steps[0], [], None)
            except Exception as error:
                evidence = f"called without state, it raises {one_line(error)}"
                yield self.finding(codes.NEEDS_STATE, evidence, error=error)
