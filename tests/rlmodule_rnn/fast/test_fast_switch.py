"""When `configure` takes the fast path, and whole algorithms on it."""

import pytest
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlmodule_rnn import _ray, configure
from rlmodule_rnn.fast.lockstep import Lockstep
from tests.support.fast import (
    SET_UPS,
    assert_same,
    needs_fast_path,
    one_agent,
    runner_for,
    spec,
    with_users_parts,
)
from tests.support.rl import AuditedPPO, weights_of

pytestmark = needs_fast_path


def fast_parts(config):
    parts = {"runner": config.env_runner_cls, "learner": config.learner_class}
    return {
        name
        for name, cls in parts.items()
        if cls and cls.__module__.startswith("rlmodule_rnn.fast")
    }


@pytest.mark.parametrize("name", ["masked", "together", "APPO", "IMPALA"])
def test_on_by_default_and_off_on_request(name):
    config = SET_UPS[name]()
    assert fast_parts(configure(config)) == {"runner", "learner"}
    assert fast_parts(configure(config, fast=False)) == set()


def test_not_for_rllibs_own_module():
    assert fast_parts(configure(PPOConfig())) == set()


class OwnRunner(SingleAgentEnvRunner):
    pass


@pytest.mark.parametrize(
    ("change", "kept", "reason"),
    [
        (lambda c: c.learners(learner_class=AuditedPPO), "runner", "learner AuditedPPO"),
        (lambda c: c.env_runners(env_runner_cls=OwnRunner), "learner", "`env_runner_cls`"),
        (lambda c: c.offline_data(output="recorded"), "learner", "`output`"),
    ],
)
def test_the_users_classes_stay(change, kept, reason, caplog):
    config = configure(change(one_agent(spec())))
    assert fast_parts(config) == {kept}
    assert reason in caplog.text


def test_recording_that_is_set_too_late_is_refused():
    config = configure(one_agent(spec())).offline_data(output="recorded")
    with pytest.raises(ValueError, match=r"configure\(config\)` last"):
        config.env_runner_cls(config=config)


@pytest.mark.parametrize("misfit", ["release", "method"])
def test_on_another_ray_the_stock_path_runs(misfit, monkeypatch, caplog):
    config = one_agent(spec())
    runner = runner_for(config, fast=True)
    if misfit == "release":
        monkeypatch.setattr(ray, "__version__", "2.53.0")
        monkeypatch.setattr(_ray, "RELEASE", (2, 53))
    else:
        monkeypatch.delattr(Learner, "_create_iterator_if_necessary")
    assert fast_parts(configure(config.copy())) == set()
    assert ("2.53.0" if misfit == "release" else "_create_iterator_if_necessary") in caplog.text
    # A checkpoint brings the fast classes along.
    monkeypatch.delattr(Lockstep, "sample")
    assert sum(map(len, runner.sample())) >= 69
    assert not config.learner_class(config=config, module_spec=object()).is_fast


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("users_parts", [False, True])
def test_an_algorithm_trains_to_the_same_weights_and_swaps_checkpoints(users_parts, tmp_path):
    def build(fast):
        config = SET_UPS["masked"]().training(num_epochs=2)
        return configure(
            with_users_parts(config) if users_parts else config, fast=fast
        ).build_algo()

    weights, results = {}, {}
    for fast in (True, False):
        algo = build(fast)
        results[fast] = [algo.train() for _ in range(3)][-1]
        weights[fast] = weights_of(algo)
        algo.save_to_path(tmp_path / str(fast))
        algo.stop()
    assert_same(weights[True], weights[False], tolerance=1e-5)
    for part in ("env_runners", "learners"):
        assert results[True][part].keys() == results[False][part].keys()
    if users_parts:
        return
    for fast in (True, False):
        algo = build(not fast)
        algo.restore_from_path(str(tmp_path / str(fast)))
        assert_same(weights_of(algo), weights[fast])
        assert algo.train()["training_iteration"] == 4
        algo.stop()
    algo = Algorithm.from_checkpoint(str(tmp_path / "True"))
    assert fast_parts(algo.config) == {"runner", "learner"}
    assert algo.train()["training_iteration"] == 4
    algo.stop()
