"""From the same seed, the fast env runners return the very episodes that RLlib's do."""

from unittest import mock

import numpy as np
import pytest
import tree
from gymnasium.spaces import Box, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import AddStatesFromEpisodesToBatch
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.env_runner import NUM_ENV_STEP_FAILURES_LIFETIME

from rlmodule_rnn.fast.comparing import contents, reported
from rlmodule_rnn.ported import BuiltInModel
from tests.support.fast import (
    IN_LOCKSTEP,
    MASKED,
    SET_UPS,
    Diary,
    assert_same,
    needs_fast_path,
    one_agent,
    runner_for,
    spec,
)
from tests.support.rl import THREE, NoiseEnv

pytestmark = [needs_fast_path, pytest.mark.usefixtures("zoo")]


def assert_samples_alike(make_config, requests, edit=lambda runner: None):
    results = []
    for fast in (True, False):
        runner = runner_for(make_config(), fast)
        edit(runner)
        samples = [list(map(contents, runner.sample(**request))) for request in requests]
        # A filter keeps its statistics under a random name.
        state = tree.flatten(runner.get_state())
        results.append((samples, reported(runner.get_metrics()), state))
    assert_same(*results)
    return results[0]


@pytest.mark.parametrize("name", SET_UPS)
def test_same_episodes_metrics_and_state(name, caplog):
    requests = [
        {},
        {"num_timesteps": 2},
        {"num_episodes": 1},
        {"explore": False},
        {"force_reset": True},
    ]
    assert_samples_alike(SET_UPS[name], requests)
    # Or this would compare RLlib with itself.
    notices = [r.message for r in caplog.records if r.name == "rlmodule_rnn"]
    assert [notice for notice in notices if "the sampling loop" not in notice] == []
    assert not (notices and name in IN_LOCKSTEP)


@pytest.mark.parametrize(
    "space", [THREE, MultiDiscrete([[2, 3]]), Box(0, 9, (3, 2)), Box(0, 255, (3, 3, 3), np.uint8)]
)
def test_the_old_filter_on_all_envs_at_once(space, caplog):
    def config():
        built_in = RLModuleSpec(BuiltInModel, model_config={"conv_filters": [[2, 3, 1]]})
        return one_agent(built_in, space).env_runners(observation_filter="MeanStdFilter")

    assert_samples_alike(config, [{}, {}])
    assert "fast path" not in caplog.text


def test_rays_counter_gets_every_env_step():
    counters = []

    def count(runner):
        counters.append(mock.Mock())
        runner._metrics_num_try_env_step = counters[-1]

    assert_samples_alike(lambda: one_agent(spec(), MASKED), [{}, {}], count)
    ours, rllibs = ([call.kwargs["value"] for call in c.inc.call_args_list] for c in counters)
    assert (len(ours), sum(ours)) == (2, sum(rllibs))


class Interrupts(RLlibCallback):
    def on_episode_step(self, *, episode, **kwargs):
        episode.set_rewards(new_data=episode.get_rewards(-1) + 1, at_indices=-1)
        episode.is_truncated |= episode.t == 3


def assert_cut_alike(envs, as_numpy, listener, requests, **sampling):
    def config():
        base = one_agent(spec(prev_action=True), MASKED).callbacks(listener)
        return base.env_runners(
            num_envs_per_env_runner=envs, episodes_to_numpy=as_numpy, **sampling
        )

    assert_samples_alike(config, requests)


@settings(max_examples=12)
@given(
    envs=st.integers(1, 4),
    lookback=st.integers(1, 5),
    as_numpy=st.booleans(),
    listener=st.sampled_from([RLlibCallback, Diary, Interrupts]),
    requests=st.lists(
        st.fixed_dictionaries(
            {"num_timesteps": st.integers(1, 14), "force_reset": st.sampled_from([0, 0, 0, 1])}
        ),
        min_size=4,
        max_size=8,
    ),
)
def test_cuts_anywhere(envs, lookback, as_numpy, listener, requests):
    assert_cut_alike(envs, as_numpy, listener, requests, episode_lookback_horizon=lookback)


@settings(max_examples=8)
@given(
    envs=st.integers(1, 4),
    as_numpy=st.booleans(),
    listener=st.sampled_from([RLlibCallback, Diary, Interrupts]),
    requests=st.lists(
        st.sampled_from([{}, {}, {}, {"num_timesteps": 5}, {"num_episodes": 2}]),
        min_size=4,
        max_size=7,
    ),
)
def test_complete_episodes_go_on_between_calls(envs, as_numpy, listener, requests):
    assert_cut_alike(envs, as_numpy, listener, requests, batch_mode="complete_episodes")


class Unreliable(NoiseEnv):
    """Fails once, reports infos, and overwrites its actions."""

    def step(self, action):
        calls = self.calls
        calls.append(None)
        if len(calls) == 30:
            raise OSError("lost the simulator")
        *result, _ = super().step(action)
        action[...] = 0
        return *result, {"left": self.left}


@pytest.mark.parametrize("listener", [RLlibCallback, Diary])
def test_an_env_that_fails_is_made_anew(listener):
    def config():
        Unreliable.calls = []
        config = one_agent(spec(), action_space=MASKED["x"]).environment(Unreliable)
        config.callbacks(listener)
        return config.fault_tolerance(restart_failed_sub_environments=True)

    samples, metrics, _ = assert_samples_alike(config, [{}, {}])
    assert metrics[(NUM_ENV_STEP_FAILURES_LIFETIME,)] == 1
    assert np.all(samples[0][0][0]["actions"][0])


def test_durations_are_reported():
    runner = runner_for(one_agent(spec()), fast=True)
    durations = [episode.get_duration_s() for episode in runner.sample() if len(episode) > 1]
    assert 0 < min(durations) <= max(durations) < runner.metrics.peek("sample")


class FirstAction(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        self.foreach_batch_item_change_in_place(batch, "actions", lambda action, *_: action * 0)
        return batch


class Adds(ConnectorV2):
    def __call__(self, *, rl_module, batch, episodes, **kwargs):
        for episode in episodes:
            if self.column == "unnamed":
                self.add_batch_item(batch, "unnamed", np.zeros(2))
            else:
                self.add_n_batch_items(batch, "pair", np.zeros((2, 1)), 2, episode)
        return batch


def adding(column):
    connector = type("Adds", (Adds,), {"column": column})
    return lambda config: config.env_runners(env_to_module_connector=lambda *_: connector())


@pytest.mark.parametrize(
    ("change", "edit", "reason"),
    [
        (lambda c: c.env_runners(module_to_env_connector=lambda *_: FirstAction()), None, "come between them"),
        (adding("unnamed"), None, "'unnamed' without naming episodes"),
        (adding("pair"), None, "'pair' does not have one item"),
        (lambda c: c, lambda r: r._env_to_module.insert_after(AddStatesFromEpisodesToBatch, Idle()), "come between them"),
    ],
)  # fmt: skip
def test_a_part_gives_way_and_says_why_once(change, edit, reason, caplog):
    assert_samples_alike(lambda: change(one_agent(spec())), [{}, {}], edit or (lambda runner: None))
    assert caplog.text.count(reason) == 1


class Idle(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        return batch
