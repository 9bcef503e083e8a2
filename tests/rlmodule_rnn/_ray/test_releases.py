"""What differs between the supported releases of Ray must not reach a module."""

import copy

import numpy as np
import pytest
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.learner.training_data import TrainingData

from tests.support.fast import learner_for, many_agents, one_agent, runner_for, spec
from tests.support.rl import BOX, THREE, ported_spec

GAMMA, LAMBDA = 0.9, 0.7


def textbook_targets(rewards, values, is_terminated):
    """`values` has one more item, for the final observation."""
    following = [*values[1:-1], 0.0 if is_terminated else values[-1]]
    advantage, targets = 0.0, []
    for reward, value, after in zip(rewards[::-1], values[-2::-1], following[::-1], strict=True):
        advantage = reward + GAMMA * after - value + GAMMA * LAMBDA * advantage
        targets.append(advantage + value)
    return targets[::-1]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    "set_up", [lambda: one_agent(spec()), lambda: many_agents("random", spec())], ids=["one", "turns"]
)  # fmt: skip
def test_value_targets_at_ends_truncations_and_cuts(set_up, fast):
    config = set_up().training(gamma=GAMMA, lambda_=LAMBDA)
    runner = runner_for(config, fast)
    episodes = runner.sample(num_timesteps=150) + runner.sample(num_timesteps=150)
    learner = learner_for(config, runner, fast)
    ((name, module),) = learner.module.items()
    batch = learner._make_batch_if_necessary(TrainingData(episodes=copy.deepcopy(episodes)))[name]
    real = torch.arange(5) < batch["seq_lens"][:, None]
    values, found = module.compute_values(batch).detach()[real], batch["value_targets"][real]

    chunks, start = list(ConnectorV2.single_agent_episode_iterator(episodes, False)), 0
    assert {chunk.is_terminated for chunk in chunks} == {True, False}
    for chunk in chunks:
        own = values[start : start + len(chunk) + 1].tolist()
        expected = textbook_targets(chunk.get_rewards(), own, chunk.is_terminated)
        np.testing.assert_allclose(found[start : start + len(chunk)], expected, atol=1e-5)
        start += len(chunk) + 1
    assert start == len(values)


@pytest.mark.usefixtures("zoo")
@pytest.mark.parametrize("inference_only", [False, True])
def test_dropout_is_off_in_rollouts_and_on_in_training(inference_only):
    own = ported_spec("recurrent.Dropper", BOX, THREE)
    own.inference_only = inference_only
    module = own.build()
    batch = {"obs": torch.ones(9, 1, 4), "seq_lens": torch.ones(9)}
    batch["state_in"] = {k: x.expand(9, *x.shape) for k, x in module.get_initial_state().items()}

    def varies(forward):
        return not torch.equal(*(forward(batch)["action_dist_inputs"] for _ in range(2)))

    assert not varies(module.forward_inference)
    assert not varies(module.forward_exploration)
    assert inference_only or varies(module.eval().forward_train)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_several_learners_run_the_modules_in_one_order(step, fast):
    names = ["policy0", "policy1"]
    config = many_agents("together", spec(), spec()).learners(num_learners=2)
    # Whichever agent this process happens to take first, one of the two mappings is against it.
    config.multi_agent(policy_mapping_fn=lambda agent, *_, **__: names[::step][agent == "a"])
    runner = runner_for(config, fast)
    learner = config.learners(num_learners=0).learner_class(
        config=config, module_spec=config.get_multi_rl_module_spec(spaces=runner.get_spaces())
    )
    learner.build()
    batch = learner._make_batch_if_necessary(TrainingData(episodes=runner.sample()))
    assert list(batch.policy_batches) == names
