"""In place of `custom_loss`: a GRU that also learns to reconstruct its observation."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import Tensor, nn

from rlmodule_rnn.ported import PortedModule


class Reconstructor(PortedModule):
    def setup(self) -> None:
        self.gru = nn.GRU(self.obs_space.shape[0], 32, batch_first=True)
        self.pi, self.vf = nn.Linear(32, self.num_outputs), nn.Linear(32, 1)
        self.decoder = nn.Linear(32, self.obs_space.shape[0])

    def get_initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(32)}

    def _forward(self, batch: dict, **kwargs: Any) -> dict:
        obs = self.flat_obs_from(batch)
        features, h = self.gru(obs, batch[Columns.STATE_IN]["h"][None])
        return {
            Columns.ACTION_DIST_INPUTS: self.pi(features),
            Columns.STATE_OUT: {"h": h[0]},
            Columns.EMBEDDINGS: features,
            "error": (self.decoder(features) - obs).square().mean(-1),  # One for each step.
        }

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        return self.vf(embeddings).squeeze(-1)


class WithReconstruction(PPOTorchLearner):
    def compute_loss_for_module(
        self, *, module_id: str, config: PPOConfig, batch: dict, fwd_out: dict
    ) -> Tensor:
        loss = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        error = fwd_out["error"][batch[Columns.LOSS_MASK]].mean()
        self.metrics.log_value((module_id, "reconstruction_error"), error.item(), window=1)
        return loss + 0.1 * error


def make_config() -> PPOConfig:
    return (
        PPOConfig()
        .environment("CartPole-v1")
        .rl_module(rl_module_spec=RLModuleSpec(module_class=Reconstructor))
        .learners(learner_class=WithReconstruction)
        .training(gamma=0.95, vf_clip_param=1e4, vf_loss_coeff=0.01)
    )
