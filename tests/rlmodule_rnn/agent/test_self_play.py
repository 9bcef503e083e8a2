"""Snapshots, opponents that do not learn, and warm starts."""

import numpy as np
import pytest
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.random_rlm import RandomRLModule

from rlmodule_rnn import Agent, add_snapshot, configure, random_spec, recurrent_spec, resume
from tests.support.fast import MASKED, one_agent
from tests.support.rl import BOX, THREE, many_agents_config, on_learners

pytestmark = pytest.mark.usefixtures("local_ray")
MAIN = "policy0"


def spec(**options):
    return recurrent_spec(**{"hidden_size": 8, "normalize_observations": True} | options)


def against(name):
    return lambda agent, *_, **__: MAIN if agent == "a" else name


def league(*specs, obs_space=MASKED):
    config = many_agents_config("PPO", specs, "round", obs_space, lr=0.01)
    return configure(config.learners(learner_class=None))


def behaviour(source, policy=None):
    agent = source if isinstance(source, Agent) else Agent(source, policy=policy)
    MASKED.seed(0)
    return np.array([agent.decide(MASKED.sample()).probabilities for _ in range(6)])


def gets_to_play(algo, name):
    """Episodes that are under way keep their players."""
    return any(name in algo.train()["env_runners"]["num_module_steps_sampled"] for _ in range(6))


def in_rllibs_way(algo, name, mapping):
    main = algo.get_module(MAIN)
    if algo.get_module(name) is None:
        algo.add_module(
            name,
            RLModuleSpec.from_module(main),
            new_agent_to_module_mapping_fn=mapping,
            new_should_module_be_updated=[MAIN],
        )
    algo.set_state({"learner_group": {"learner": {"rl_module": {name: main.get_state()}}}})


def in_our_way(algo, name, mapping):
    add_snapshot(algo, MAIN, name, policy_mapping_fn=mapping)


@pytest.mark.parametrize("add", [in_our_way, in_rllibs_way])
def test_a_snapshot_acts_as_its_original_did_and_stays_so(add, tmp_path):
    algo = league(spec()).build_algo()
    algo.train()
    expected = behaviour(algo, MAIN)
    add(algo, "old", against("old"))
    on_the_runner = (algo.get_module(x).get_state(inference_only=True) for x in (MAIN, "old"))
    np.testing.assert_equal(*on_the_runner)
    assert gets_to_play(algo, "old")
    assert np.abs(behaviour(algo, MAIN) - expected).max() > 1e-3
    algo.save_to_path(tmp_path)
    restored = type(algo).from_checkpoint(tmp_path)
    restored.train()
    for each in (algo, restored):
        np.testing.assert_allclose(behaviour(each, "old"), expected, atol=1e-6)
    if add is in_rllibs_way:  # A league may also bring an opponent up to date.
        add(algo, "old", None)
        np.testing.assert_allclose(behaviour(algo, "old"), behaviour(algo, MAIN), atol=1e-6)
    else:
        for names, words in (((MAIN, "old"), "already"), (("mian", "new"), "no module 'mian'")):
            with pytest.raises(ValueError, match=words):
                add_snapshot(algo, *names)
    for each in (algo, restored):
        each.stop()


def test_random_opponents_and_specs_without_spaces(tmp_path):
    algo = league(spec(), random_spec()).build_algo()
    assert "total_loss" not in algo.train()["learners"].get(
        "policy1", {}
    )  # The env checks the moves.
    for name, added in {"dice": random_spec(), "rival": spec(core="lstm")}.items():
        algo.add_module(name, added, new_agent_to_module_mapping_fn=against(name))
        assert gets_to_play(algo, name)
    add_snapshot(algo, MAIN, "old", policy_mapping_fn=against("old"))
    algo.train()
    algo.save_to_path(tmp_path)
    algo.stop()
    restored = type(algo).from_checkpoint(tmp_path)
    restored.train()
    restored.stop()
    agent = Agent.from_checkpoint(tmp_path, policy="dice")
    obs = {"x": BOX.sample(), "action_mask": np.int8([1, 0, 1])}
    assert {agent.act(obs) for _ in range(40)} == {0, 2}


def test_an_agent_loads_only_what_it_is_asked_for(tmp_path):
    config = many_agents_config("PPO", [spec(), RLModuleSpec(RandomRLModule)], "round")
    algo = configure(config.multi_agent(policies_to_train=[MAIN])).build_algo()
    algo.env_runner.sample(num_timesteps=9)
    algo.save_to_path(tmp_path)
    algo.stop()
    assert Agent.from_checkpoint(tmp_path).act(BOX.sample(), agent_id="b") in THREE
    for file in (tmp_path / "learner_group/learner/rl_module/policy1").iterdir():
        file.write_text("damaged")
    assert Agent.from_checkpoint(tmp_path, policy=MAIN).act(BOX.sample()) in THREE


def test_a_warm_start_has_the_weights_and_statistics_and_a_fresh_optimizer(tmp_path):
    algo = configure(one_agent(spec(core="lstm", prev_action=True), MASKED)).build_algo()
    algo.train()
    algo.save_to_path(tmp_path)
    algo.stop()
    config = one_agent(spec(), MASKED).training(lr=0.5)
    with pytest.raises(ValueError, match="does not fit"):
        resume(config, tmp_path)
    config._rl_module_spec = None
    warm = resume(config, tmp_path)
    np.testing.assert_allclose(behaviour(warm), behaviour(Agent.from_checkpoint(tmp_path)))
    (optimizer,) = on_learners(warm, lambda learner: learner.get_optimizer())
    assert (len(optimizer.state), optimizer.param_groups[0]["lr"]) == (0, 0.5)
    assert warm.train()["training_iteration"] == 1
    warm.stop()


def test_one_spec_for_all_policies_takes_a_snapshot():
    config = many_agents_config("APPO", [spec()], "together", MASKED, lr=0.01)
    config._rl_module_spec = spec()
    algo = configure(config.learners(learner_class=None)).build_algo()
    algo.train()
    add_snapshot(algo, MAIN, "old", policy_mapping_fn=against("old"))
    expected = behaviour(algo, "old")
    for _ in range(4):
        algo.train()
    np.testing.assert_array_equal(behaviour(algo, "old"), expected)
    algo.stop()
