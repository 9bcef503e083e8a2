"""What a server needs: values, memories to store, batches by id, and pickles."""

import io
import pickle

import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, MultiDiscrete

from rlmodule_rnn import Agent, recurrent_q_spec
from rlmodule_rnn.cores import CORES
from tests.support.fast import MASKED
from tests.support.games import shaken
from tests.support.off_policy import PAST
from tests.support.rl import BOX, THREE, batch_for, built, ported_spec


def steps(count, seed=0, space=MASKED):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def module_with(**options):
    torch.manual_seed(0)
    return shaken(built(MASKED, **options))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("core", ["lstm", "none"])
def test_a_decision_is_what_the_learner_computes_also_after_plain_steps(core, is_shared):
    module, seen = module_with(core=core, vf_share_layers=is_shared), steps(270)
    obs = tree.map_structure(lambda *xs: torch.as_tensor(np.stack(xs))[None], *seen)
    batch = batch_for(module, 1, 1) | {"obs": obs}
    with torch.no_grad():
        probabilities = module.forward_train(batch)["action_dist_inputs"][0].softmax(-1)
        values = module.compute_values(batch)[0]
    agent = Agent(module)
    for t, obs in enumerate(seen):
        if 3 < t < 268:
            agent.act(obs)
            continue
        decision = agent.decide(obs)
        assert decision.action == probabilities[t].argmax()
        assert decision.value == pytest.approx(values[t].item(), abs=1e-4)
        np.testing.assert_allclose(decision.probabilities, probabilities[t], atol=1e-5)


def test_decisions_of_other_spaces_and_of_q_values():
    space = Dict(pick=MultiDiscrete([2, 3]), steer=Box(-1, 1, (1,)))
    found = Agent(built(BOX, space)).decide(BOX.sample()).probabilities
    assert [x.sum() for x in found["pick"]] == pytest.approx([1, 1])
    assert found["steer"] is None
    module = module_with(kind=recurrent_q_spec)
    batch = batch_for(module, 1, 1)
    decision = Agent(module).decide(tree.map_structure(lambda x: x[0, 0].numpy(), batch["obs"]))
    assert decision.value == pytest.approx(module._logits(batch).max().item(), abs=1e-5)


@pytest.mark.parametrize("core", [*CORES, "port"])
def test_a_stored_memory_and_a_pickle_go_on_as_the_original_does(core, zoo):
    is_port = core == "port"
    module = ported_spec("views.Stacker", BOX, THREE).build() if is_port else None
    module = module or module_with(core=core, **PAST)
    first, second, seen = Agent(module), Agent(module), steps(8, space=BOX if is_port else MASKED)
    for obs in seen[:4]:
        first.act(obs, 1.0, agent_id="a")
    np.savez(file := io.BytesIO(), **first.get_memory("a"))
    second.set_memory("b", np.load(io.BytesIO(file.getvalue())))
    third = pickle.loads(pickle.dumps(first))
    for obs in seen[4:]:
        expected = first.decide(obs, 0.5, agent_id="a")
        for found in (second.decide(obs, 0.5, agent_id="b"), third.decide(obs, 0.5, agent_id="a")):
            assert found.value == pytest.approx(expected.value, abs=1e-5)
            np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)


def test_the_memory_of_another_network_is_refused_and_the_own_one_kept():
    agent = Agent(module_with())
    agent.act(MASKED.sample())
    before = agent.get_memory()
    with pytest.raises(ValueError, match="has the shapes"):
        agent.set_memory(None, Agent(module_with(core="lstm")).get_memory())
    np.testing.assert_equal(agent.get_memory(), before)


def test_batches_by_id_are_single_steps():
    together, alone = (Agent(module_with(**PAST)) for _ in range(2))
    draw = np.random.default_rng(0)
    for seed in range(12):
        ids = draw.permutation(list("abcd"))[: draw.integers(1, 5)].tolist()
        seen, rewards = steps(len(ids), seed), draw.normal(size=len(ids))
        expected = [alone.act(*x, agent_id=name) for name, *x in zip(ids, seen, rewards)]  # noqa: B905
        assert together.act_batch(seen, rewards, agent_ids=ids).tolist() == expected
    for name in "abcd":
        for key, x in alone.get_memory(name).items():
            np.testing.assert_allclose(together.get_memory(name)[key], x, atol=1e-5)
    for ids, words in ((["a", "a"], "once"), (["a"], "1 ids for 2 observations")):
        with pytest.raises(ValueError, match=words):
            together.act_batch(steps(2), [0, 0], agent_ids=ids)
