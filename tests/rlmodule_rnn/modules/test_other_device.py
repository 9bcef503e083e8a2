"""On another device, specs and ports compute what they do on the CPU. A real GPU is used too."""

import contextlib
import copy
from unittest import mock

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.core.learner.torch import torch_learner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env import single_agent_env_runner

from rlmodule_rnn import recurrent_q_spec, recurrent_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.ported import BuiltInModel
from tests.support.fast import (
    MASKED,
    NESTED,
    NESTED_ACTIONS,
    SET_UPS,
    learner_for,
    needs_fast_path,
    runner_for,
)
from tests.support.other_device import other_device
from tests.support.rl import BOX, THREE, batch_for, ported_spec

PLACES = {"simulated": other_device}
if torch.cuda.is_available():
    PLACES["cuda"] = lambda: contextlib.nullcontext(torch.device("cuda"))

MIXED_ACTIONS = Dict(a=Discrete(2, start=1), b=Box(-1, 1, (2,)), c=MultiBinary(2))
FLOAT_MASK = Dict(action_mask=Box(0, 1, (3,)), x=BOX)
ATTENTION = {"use_attention": True, "attention_memory_inference": 4, "attention_memory_training": 4}


def small(**options):
    return recurrent_spec(**{"hidden_size": 8, **options})


def built_in(**model):
    return RLModuleSpec(
        BuiltInModel, model_config={"fcnet_hiddens": [8], "max_seq_len": 6, **model}
    )


CASES = {
    core: (lambda core=core: small(core=core, num_layers=2), MASKED, THREE) for core in CORES
} | {
    "wide LSTM": (lambda: small(core="lstm", hidden_size=128), BOX, Box(-1, 1, (2,))),
    "blocks": (lambda: small(core="mingru", core_options={"blocks": True}), BOX, THREE),
    "positions": (lambda: small(core="attention", core_options={"positions": True}), BOX, THREE),
    "nested": (lambda: small(vf_share_layers=True), NESTED, NESTED_ACTIONS),
    "mixed actions": (lambda: small(free_log_std=True), BOX, MIXED_ACTIONS),
    "Q values": (lambda: recurrent_q_spec(hidden_size=8), MASKED, THREE),
    "use_lstm": (lambda: built_in(use_lstm=True, lstm_cell_size=8), MASKED, THREE),
    "use_attention": (lambda: built_in(**ATTENTION), MASKED, THREE),
    "port": (lambda: ported_spec("masked.MaskedLstm"), FLOAT_MASK, THREE),
    "port with dropout": (lambda: ported_spec("recurrent.Dropper"), BOX, THREE),
}


def results(module, step, sequences):
    outputs = module.forward_exploration(step, t=0)
    found = {"state": outputs.get("state_out", {}), "logits": outputs["action_dist_inputs"]}
    if module.learns_q_values:
        return found
    policy = module.get_exploration_action_dist_cls().from_logits(found["logits"])
    assert policy.logp(policy.sample()).isfinite().all()
    greedy = policy.to_deterministic().sample()
    found["policy"] = greedy, policy.logp(greedy), policy.entropy(), policy.kl(policy)

    outputs = module.eval()._forward_train(sequences)
    values = module.compute_values(sequences, outputs.get("embeddings"))
    real = (torch.arange(6) < sequences["seq_lens"].cpu()[:, None]).to(values.device)
    loss = (values + outputs["action_dist_inputs"].clamp(-9, 9).square().sum(-1))[real].sum()
    gradients = torch.autograd.grad(loss, list(module.parameters()), allow_unused=True)
    return found | {"loss": loss.detach(), "gradients": [x for x in gradients if x is not None]}


@pytest.mark.usefixtures("zoo")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", CASES)
def test_rollout_and_gradients(name, place):
    make, observations, actions = CASES[name]
    torch.manual_seed(0)
    observations.seed(0)
    spec = make()
    spec.observation_space, spec.action_space = observations, actions
    module, lengths = spec.build(), torch.tensor([6.0, 2, 1, 2])
    batches = [batch_for(module, 2, 1), batch_for(module, 4, 6)]
    expected = results(copy.deepcopy(module), batches[0], batches[1] | {"seq_lens": lengths})

    # cuDNN has no backward pass in eval mode, and rounds more coarsely.
    with PLACES[place]() as device, torch.backends.cudnn.flags(enabled=False):
        module.to(device)
        step, sequences = map_leaves(lambda x: x.to(device), batches)
        for own in (lengths, lengths.long().to(device)):  # In a minibatch, and in a whole batch.
            found = results(module, step, sequences | {"seq_lens": own})
            assert found["logits"].device.type == device.type
            found = map_leaves(lambda x: x.cpu(), found)
            torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@needs_fast_path
@pytest.mark.usefixtures("zoo")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["masked", "whole episodes", "ported with views"])
def test_the_fast_path_samples_and_learns_there(name, place):
    config = SET_UPS[name]()
    with PLACES[place]() as device, contextlib.ExitStack() as stack:
        for user in (single_agent_env_runner, torch_learner):
            stack.enter_context(mock.patch.object(user, "get_device", return_value=device))
        runner = runner_for(config, fast=True)
        learner = learner_for(config, runner, fast=True)
        learner.module.set_state({"default_policy": runner.module.get_state()})
        before = copy.deepcopy(runner.module.get_state())
        episodes, steps = runner.sample(num_timesteps=12), {"num_env_steps_sampled_lifetime": 12}
        result = learner.update(episodes=episodes, timesteps=steps, num_epochs=3, minibatch_size=16)
        after = learner.module["default_policy"].get_state()
        kl = float(result["default_policy"]["mean_kl_loss"].peek())
    assert {
        next(x.parameters()).device.type for x in (runner.module, learner.module["default_policy"])
    } == {device.type}
    assert 0 < kl < 0.05
    assert any((after[key] != x).any() for key, x in before.items())


def test_the_simulated_device_refuses_what_a_gpu_refuses():
    with other_device() as device:
        there = torch.ones(2, device=device)
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()
        assert (there + torch.tensor([1, 2], device=device)).cpu().tolist() == [2, 3]
