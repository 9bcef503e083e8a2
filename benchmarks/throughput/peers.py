"""The same work without RLlib."""

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor, nn

from throughput.race import Contender, count_parameters
from throughput.work import (
    BATCH,
    ENVS,
    EPOCHS,
    LEARNING_RATE,
    MAX_SEQ_LEN,
    MINIBATCH,
    BlindCartPole,
)


class _Dense(BaseFeaturesExtractor):
    def __init__(self, space: object, width: int) -> None:
        super().__init__(space, width)
        self.linear = nn.Linear(2, width)

    def forward(self, obs: Tensor) -> Tensor:
        return self.linear(obs).tanh()


class SB3(Contender):
    """It has no `max_seq_len`, and cuts sequences at the borders of episodes and minibatches."""

    amount = BATCH

    def __init__(self, width: int) -> None:
        policy = {
            "features_extractor_class": _Dense,
            "features_extractor_kwargs": {"width": width},
            "net_arch": [],
            "shared_lstm": True,
            "enable_critic_lstm": False,
            "lstm_hidden_size": width,
        }
        self.model = RecurrentPPO(
            "MlpLstmPolicy",
            DummyVecEnv([BlindCartPole] * ENVS),
            learning_rate=LEARNING_RATE,
            n_steps=BATCH // ENVS,
            batch_size=MINIBATCH,
            n_epochs=EPOCHS,
            seed=0,
            device="cpu",
            policy_kwargs=policy,
        )
        self.model.set_logger(Logger(None, []))
        self.parameters = count_parameters(self.model.policy)
        self.count_trained(self.model.rollout_buffer, "_get_samples", lambda rows, *_: len(rows))

    def iterate(self) -> None:
        self.model.learn(BATCH, reset_num_timesteps=False)


class Floor(Contender):
    """The env steps and the arithmetic, on minibatches without padding, and nothing else.

    A bound and not a correct PPO: training does not reset the state where an episode ends.
    """

    amount = BATCH

    def __init__(self, width: int) -> None:
        self.envs = [BlindCartPole() for _ in range(ENVS)]
        self.obs = np.stack([env.reset(seed=i)[0] for i, env in enumerate(self.envs)])
        self.encoder, self.heads = nn.Linear(2, width), nn.Linear(width, 3)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        weights = list(nn.ModuleList([self.encoder, self.lstm, self.heads]).parameters())
        self.parameters = sum(p.numel() for p in weights)
        self.optimizer = torch.optim.Adam(weights, LEARNING_RATE)
        self.state = torch.zeros(ENVS, width), torch.zeros(ENVS, width)

    def step_envs(self, actions: list[int]) -> tuple[Tensor, Tensor]:
        rewards, alive = np.empty(ENVS, np.float32), np.ones(ENVS, np.float32)
        for i, action in enumerate(actions):
            self.obs[i], rewards[i], done, _, _ = self.envs[i].step(action)
            if done:
                self.obs[i], alive[i] = self.envs[i].reset()[0], 0.0
        return torch.from_numpy(rewards), torch.from_numpy(alive)

    @torch.no_grad()
    def sample(self) -> list[Tensor]:
        steps, starts, (h, c) = [], [], self.state
        for t in range(BATCH // ENVS):
            if t % MAX_SEQ_LEN == 0:
                starts.append((h, c))
            obs = torch.tensor(self.obs)
            h, c = torch.lstm_cell(self.encoder(obs).tanh(), (h, c), *self.lstm.all_weights[0])
            outputs = self.heads(h)
            logp = outputs[:, :2].log_softmax(-1)
            actions = torch.multinomial(logp.exp(), 1)
            rewards, alive = self.step_envs(actions[:, 0].tolist())
            h, c = h * alive[:, None], c * alive[:, None]
            steps.append((obs, actions, logp.gather(1, actions), outputs[:, 2], rewards, alive))
        self.state = h, c
        obs, actions, logp, values, rewards, alive = _by_env(steps)
        gaps = rewards + 0.99 * alive * values.roll(-1, 1) - values
        running, decay = gaps.numpy(), 0.99 * 0.95 * alive.numpy()
        for t in reversed(range(running.shape[1] - 1)):
            running[:, t] += decay[:, t] * running[:, t + 1]
        columns = obs, actions, logp, (gaps - gaps.mean()) / gaps.std(), gaps + values
        rows = [x.reshape(-1, MAX_SEQ_LEN, *x.shape[2:]) for x in columns]
        return rows + [x.flatten(0, 1) for x in _by_env(starts)]

    def iterate(self) -> None:
        columns = self.sample()
        for _ in range(EPOCHS):
            for rows in torch.randperm(BATCH // MAX_SEQ_LEN).split(MINIBATCH // MAX_SEQ_LEN):
                obs, actions, old_logp, advantages, targets, h, c = (x[rows] for x in columns)
                outputs = self.heads(self.lstm(self.encoder(obs).tanh(), (h[None], c[None]))[0])
                logp = outputs[..., :2].log_softmax(-1)
                ratio = (logp.gather(2, actions) - old_logp).exp()[..., 0]
                surrogate = torch.min(ratio * advantages, ratio.clamp(0.7, 1.3) * advantages)
                loss = (outputs[..., 2] - targets).square() - surrogate
                self.optimizer.zero_grad()
                loss.mean().backward()
                self.optimizer.step()
                self.trained += actions.numel()


def _by_env(steps: list[tuple[Tensor, ...]]) -> list[Tensor]:
    return [torch.stack(column, 1) for column in zip(*steps, strict=True)]
