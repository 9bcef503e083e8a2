"""Masks in every layout, under hostile numbers, and the ways in which they can go missing."""

import gymnasium
import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import assume, given
from hypothesis import strategies as st
from memory_tasks import CueAndMask
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import ActionMaskWrapper, configure, recurrent_spec
from tests.support.rl import BOX, batch_for, built

MB = MultiBinary


def probabilities_are_zero(action_space, mask_space, mask):
    module = built(Dict(action_mask=mask_space, x=BOX), action_space, core="none")
    tensors = tree.map_structure(lambda x: torch.as_tensor(x)[None], mask)
    logits = module.forward_inference({"obs": {"action_mask": tensors, "x": torch.ones(1, 4)}})
    return (logits["action_dist_inputs"][0] < -1e30).int().tolist()


def a(*values, dtype=np.int8):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("action_space", "mask_space", "mask", "illegal"),
    [
        (Discrete(3), MB(3), a(1, 0, 1), [0, 1, 0]),
        (Discrete(3, start=5), Box(0, 1, (3,), bool), a(0, 0, 1, dtype=bool), [1, 1, 0]),
        (Discrete(4), Box(0, 1, (2, 2)), a([1, 0], [0, 1], dtype=np.float32), [0, 1, 1, 0]),
        (Discrete(3), MB(3), a(0, 0, 0), [0, 0, 0]),
        (MultiDiscrete([2, 3]), MB(5), a(0, 0, 1, 0, 1), [0, 0, 0, 1, 0]),
        (MultiDiscrete([2, 3]), Tuple([MB(2), MB(3)]), (a(0, 1), a(1, 1, 0)), [1, 0, 0, 0, 1]),
        (MB(2), MB(2), a(0, 1), [0, 1, 0, 0]),
        (MB(2), MB(4), a(0, 1, 1, 1), [1, 0, 0, 0]),
        (Tuple([Box(0, 1, (1,)), Discrete(2)]), Tuple([MB(2)]), (a(0, 1),), [0, 0, 1, 0]),
        (
            Tuple([Box(0, 1, (1,)), Discrete(2)]),
            Tuple([MB(1), MB(2)]),
            (a(0), a(0, 1)),
            [0, 0, 1, 0],
        ),
        (Tuple([Discrete(2), Discrete(2)]), MB(4), a(1, 0, 0, 1), [0, 1, 1, 0]),
        (
            Dict([("z", Discrete(2)), ("a", Discrete(3))]),
            Dict([("z", MB(2)), ("a", MB(3))]),
            {"z": a(0, 1), "a": a(1, 0, 1)},
            [0, 1, 0, 1, 0],
        ),
        (Dict(a=Discrete(2), b=Discrete(2)), Dict(b=MB(2)), {"b": a(0, 1)}, [0, 0, 1, 0]),
    ],
)
def test_layout(action_space, mask_space, mask, illegal):
    assert probabilities_are_zero(action_space, mask_space, mask) == illegal


@pytest.mark.parametrize(
    ("action_space", "mask_space", "words"),
    [
        (Discrete(3), MB(4), "has 4 entries.*needs 3"),
        (MultiDiscrete([2, 3]), MB(2), r"needs 5, or a Tuple of sizes \[2, 3\]"),
        (MultiDiscrete([2, 3]), Tuple([MB(3), MB(2)]), r"has \[3, 2\] entries"),
        (Dict(a=Discrete(2)), Dict(b=MB(2)), r"has the parts \['b'\]"),
        (Dict(a=Discrete(2), b=Discrete(2)), MB(4), "must be a Dict"),
        (Dict(a=Discrete(2)), Dict(a=MB(3)), r"action_mask\['a'\] has 3"),
        (Discrete(3), Discrete(3), "must be a Box"),
        (BOX, MB(4), "mask_key=None"),
    ],
)
def test_mask_that_does_not_fit(action_space, mask_space, words):
    with pytest.raises(ValueError, match=words):
        built(Dict(action_mask=mask_space, x=BOX), action_space)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@given(
    sizes=st.sampled_from([[3], [5000], [2, 4, 3000]]),
    scale=st.sampled_from([1.0, 1e4, 1e12, 1e37]),
    share=st.sampled_from([0.0, 0.01, 0.5]),
    core=st.sampled_from(["lstm", "gru", "mingru", "attention"]),
)
def test_everything_stays_finite_and_legal(dtype, sizes, scale, share, core):
    # On a CPU without AVX-512, this torch has no such LSTM.
    assume(not (torch.__version__ < "2.5" and (core, dtype) == ("lstm", torch.bfloat16)))
    torch.manual_seed(0)
    space = MultiDiscrete(sizes)
    module = built(Dict(action_mask=MB(sum(sizes)), x=BOX), space, core=core).to(dtype)
    mask = torch.rand(2, 3, sum(sizes)) < share
    mask[0, 0] = False
    bias = module.pi.layers[-1].bias
    with torch.no_grad():
        # The illegal actions of one step get the largest logits.
        gaps = torch.where(mask[1, 1], -1, 1) * torch.rand(len(bias)) * scale
        bias.copy_(gaps.clamp(-torch.finfo(dtype).max / 2, torch.finfo(dtype).max / 2))
    batch = batch_for(module, 2, 3)
    batch["obs"]["action_mask"] = mask
    logits = module.forward_train(batch)["action_dist_inputs"]
    distribution = module.get_train_action_dist_cls().from_logits(logits)

    for actions in (distribution.sample(), distribution.to_deterministic().sample()):
        for i, (legal, part) in enumerate(
            zip(mask.split(sizes, -1), logits.split(sizes, -1), strict=True)
        ):
            assert (legal.gather(-1, actions[..., i, None])[..., 0] == legal.any(-1)).all()
            assert (part.softmax(-1)[~legal & legal.any(-1, keepdim=True)] == 0).all()
    other = type(distribution).from_logits(logits.detach().flip(1))
    terms = [distribution.logp(other.sample()), distribution.entropy(), other.kl(distribution)]
    assert all(term.isfinite().all() for term in terms)
    sum(terms).mean().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.grad is not None)


def test_filtered_mask_is_an_error():
    with pytest.raises(ValueError, match=r"holds 0\.84.*normalize_observations"):
        probabilities_are_zero(Discrete(2), Box(0, 1, (2,)), a(0.84, -0.67, dtype=np.float32))


def test_key_that_is_missing_or_buried():
    with pytest.raises(ValueError, match="no such entry"):
        built(Dict(action_mask=MB(3)), mask_key="legal")
    with pytest.raises(ValueError, match="outermost"):
        built(Dict(inner=Dict(action_mask=MB(3))))
    assert built(Dict(legal=MB(3)), mask_key="legal").mask is not None
    assert built(Dict(action_mask=MB(7)), mask_key=None).mask is None


def sample(env, connector=None, **options):
    config = PPOConfig().environment(env).env_runners(env_to_module_connector=connector)
    config.rl_module(rl_module_spec=recurrent_spec(hidden_size=8, **options))
    return SingleAgentEnvRunner(config=configure(config)).sample(num_timesteps=50)


def test_flattened_mask_is_an_error():
    with pytest.raises(ValueError, match="flattened or dropped"):
        sample(CueAndMask, lambda env, spaces, device: FlattenObservations())
    with pytest.raises(ValueError, match="flattened or dropped"):
        sample(lambda _: gymnasium.wrappers.FlattenObservation(CueAndMask()))


def test_mask_in_info_is_pointed_out_and_the_wrapper_brings_it_in():
    with pytest.warns(UserWarning, match="ActionMaskWrapper"):
        sample("Taxi-v3")
    for episode in sample(lambda _: ActionMaskWrapper(gymnasium.make("Taxi-v3"))):
        for t, action in enumerate(episode.get_actions()):
            assert episode.get_infos(t)["action_mask"][action]


class Offering(gymnasium.Env):
    observation_space = Dict(x=Discrete(2))

    def __init__(self, action_space, mask, as_method=False):
        self.action_space, self.info = (
            action_space,
            {} if as_method or mask is None else {"action_mask": mask},
        )
        if as_method:
            self.action_masks = lambda: mask

    def reset(self, *, seed=None, options=None):
        return {"x": 1}, self.info


@pytest.mark.parametrize("as_method", [False, True])
@pytest.mark.parametrize(
    ("action_space", "mask", "expected"),
    [
        (Discrete(2), [True, False], [[1, 0]]),
        (MultiDiscrete([2, 1]), (a(0, 1), a(1)), [[0, 1, 1]]),
        (Dict(a=Discrete(2), b=BOX, c=Discrete(1)), {"a": a(0, 1), "b": None}, [[0, 1], [1]]),
        (Tuple([BOX, Discrete(2)]), (None, a(1, 0)), [[1, 0]]),
    ],
)
def test_wrapper(action_space, mask, expected, as_method):
    env = ActionMaskWrapper(Offering(action_space, mask, as_method))
    obs, _ = env.reset()
    assert obs in env.observation_space
    assert [x.tolist() for x in tree.flatten(obs["action_mask"])] == expected
    assert built(env.observation_space, action_space).mask is not None


@pytest.mark.parametrize(
    ("mask", "words"), [(None, "no `action_masks"), ([1], "must be 2"), ([1, 2], "zeros and ones")]
)
def test_wrapper_refuses(mask, words):
    with pytest.raises(ValueError, match=words):
        ActionMaskWrapper(Offering(Discrete(2), mask)).reset()
