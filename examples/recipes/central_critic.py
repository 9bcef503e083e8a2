"""A critic that also sees the partner's observation and action, which the policy does not."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from torch import Tensor, nn

from rlmodule_rnn.ported import PortedModule

PARTNER = {"left": "right", "right": "left"}


class Signs(MultiAgentEnv):
    """Each agent sees a number of its own. Both score when both name their number's sign."""

    def __init__(self, config: Any = None):
        super().__init__()
        self.agents = self.possible_agents = list(PARTNER)
        self.observation_spaces = dict.fromkeys(PARTNER, Box(-1, 1, (1,)))
        self.action_spaces = dict.fromkeys(PARTNER, Discrete(2))

    def observe(self) -> dict[str, np.ndarray]:
        self.seen = {a: self.np_random.uniform(-1, 1, 1).astype(np.float32) for a in PARTNER}
        return self.seen

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        reward = all(actions[agent] == (self.seen[agent][0] > 0) for agent in PARTNER) / 20
        self.steps += 1
        ended = {"__all__": self.steps == 10}
        return self.observe(), dict.fromkeys(PARTNER, reward), ended, {"__all__": False}, {}


class AddPartner(ConnectorV2):
    def __call__(self, *, batch: dict, episodes: list, **kwargs: Any) -> dict:
        for episode in episodes:
            for own in self.single_agent_episode_iterator(
                [episode], agents_that_stepped_only=False
            ):
                partner, steps = episode.agent_episodes[PARTNER[own.agent_id]], slice(0, len(own))
                assert len(partner) == len(own), "Both agents must act at every step."
                obs, actions = partner.get_observations(steps), partner.get_actions(steps)
                self.add_n_batch_items(batch, "partner_obs", obs, len(own), own)
                self.add_n_batch_items(batch, "partner_action", actions, len(own), own)
        return batch


class Teammate(PortedModule):
    def setup(self) -> None:
        self.gru = nn.GRU(1, 16, batch_first=True)
        self.pi = nn.Linear(16, self.num_outputs)
        self.central_vf = nn.Sequential(nn.Linear(16 + 1 + 2, 32), nn.Tanh(), nn.Linear(32, 1))

    def get_initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(16)}

    def _forward(self, batch: dict, **kwargs: Any) -> dict:
        features, h = self.gru(self.flat_obs_from(batch), batch[Columns.STATE_IN]["h"][None])
        return {
            Columns.ACTION_DIST_INPUTS: self.pi(features),
            Columns.STATE_OUT: {"h": h[0]},
            Columns.EMBEDDINGS: features,
        }

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if "partner_obs" not in batch:
            raise NotImplementedError("Only train batches have the partner's data.")
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        action = nn.functional.one_hot(batch["partner_action"].long(), 2)
        seen = torch.cat([embeddings, batch["partner_obs"], action], dim=-1)
        return self.central_vf(seen).squeeze(-1)


def make_config() -> PPOConfig:
    spec = MultiRLModuleSpec(rl_module_specs={"team": RLModuleSpec(module_class=Teammate)})
    return (
        PPOConfig()
        .environment(Signs)
        .multi_agent(policies={"team"}, policy_mapping_fn=lambda *args, **kwargs: "team")
        .rl_module(rl_module_spec=spec)
        .learners(learner_connector=lambda obs_space, action_space: AddPartner())
        .training(gamma=0.5)
    )
