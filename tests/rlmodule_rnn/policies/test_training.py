"""One iteration with the user's own training code, held to the real old stack by its weights."""

import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlmodule_rnn import Agent, configure, policies
from rlmodule_rnn.upgrade import DQN, PPO, upgrade_config
from tests.support import old_stack
from tests.support.old_stack import Pair, Walk, own_policies, running
from tests.support.own_training import TwoParts, legacy, ported

pytestmark = pytest.mark.usefixtures("local_ray")


def settings(parts, model, dist="cooled", options=None, callbacks=None, many=False, **changes):
    model = {"custom_model": getattr(parts, model), "custom_action_dist": dist}
    changes |= {"model": model | {"custom_model_config": options or {}}, "scale": 0.3}
    changes |= {"callbacks": getattr(parts, callbacks)} if callbacks else {}
    changes |= own_policies(env=Pair) if many else {}
    return old_stack.settings(**{"entropy_coeff": 0.05, "lambda_": 0.9, "gamma": 0.8} | changes)


def old_algorithm(policy, *args, **kwargs):
    config = PPOConfig().api_stack(False, False)
    config.update_from_dict(settings(legacy(), *args, **kwargs) | {"minibatch_size": 24})
    return running(legacy().algorithm_with(getattr(legacy(), policy))(config))


def new_algorithm(policy, *args, **kwargs):
    parts = ported()
    cls = parts.algorithm_with(getattr(parts, policy))
    given = settings(parts, *args, **kwargs) | {"minibatch_size": None}
    return running(cls(upgrade_config(given, cls, written_for="2.9")))


def one_step(algorithm, weights):
    algorithm.set_weights(weights)
    result = algorithm.train()
    after = algorithm.get_weights()
    steps = {(p, key): after[p][key] - x for p, own in weights.items() for key, x in own.items()}
    return steps, result


def assert_same_step(old, new):
    weights = {p: {k: x.copy() for k, x in own.items()} for p, own in old.get_weights().items()}
    (expected, then), (found, now) = one_step(old, weights), one_step(new, weights)
    assert max(np.abs(x).max() for x in expected.values()) > 1e-3
    for key, step in expected.items():
        np.testing.assert_allclose(found[key], step, rtol=1e-3, atol=2e-6, err_msg=str(key))
    return then, now


@pytest.mark.parametrize(
    ("policy", "model", "changes"),
    [
        ("Plain", "Flat", {"env": TwoParts, "dist": "chained"}),
        ("Plain", "Memory", {"env": TwoParts, "dist": "chained"}),
        ("Curious", "Memory", {"observation_filter": "MeanStdFilter", "clip_rewards": 1.0}),
        ("TwoOptimizers", "Flat", {"grad_clip": 1e3}),
        ("Central", "Flat", {"many": True, "train_batch_size": 24}),
    ],
)
def test_the_weights_take_the_old_step(policy, model, changes):
    with (
        old_algorithm(policy, model, **changes) as old,
        new_algorithm(policy, model, **changes) as new,
    ):
        assert_same_step(old, new)


def test_statistics_and_metrics_reach_the_results():
    arguments = "Curious", "Predicting", "cooled", None, "FillIn"
    with old_algorithm(*arguments) as old, new_algorithm(*arguments) as new:
        results = assert_same_step(old, new)
    then, now = (result["info"]["learner"]["default_policy"] for result in results)
    for key in ("penalty", "policy_loss", "vf_loss", "kl", "entropy", "total_loss"):
        assert now["learner_stats"][key] == pytest.approx(then["learner_stats"][key], 1e-3, 1e-6)
    assert now["model"] == pytest.approx(then["model"], 1e-4)
    assert now["custom_metrics"] == pytest.approx(then["custom_metrics"])
    assert results[1]["custom_metrics"] == results[0]["env_runners"]["custom_metrics"] != {}


@pytest.mark.parametrize(
    ("model", "options"),
    [("Remembering", {}), ("Remembering", {"summed": True}), ("Stepping", {"masked": True})],
)
def test_padding_is_in_no_term_of_a_custom_loss(model, options):
    """The reference masks the padding itself."""
    with (
        old_algorithm("Plain", "Remembering", options=options | {"masked": True}) as old,
        new_algorithm("Plain", model, options=options) as new,
    ):
        assert_same_step(old, new)


def test_a_spec_needs_no_upgraded_algorithm():
    parts = ported()
    model_config = {"custom_action_dist": parts.Chained, "max_seq_len": 4}
    config = PPOConfig().environment(TwoParts).env_runners(num_env_runners=0)
    config.rl_module(rl_module_spec=RLModuleSpec(parts.Predicting, model_config=model_config))
    config.training(train_batch_size=48, minibatch_size=16, num_epochs=2, lr=0.05)
    with running(configure(config).build_algo()) as algorithm:
        errors = [algorithm.train()["learners"]["default_policy"]["model"]["error"] for _ in "123"]
        assert Agent(algorithm).act(np.zeros(2, np.float32)) in TwoParts.action_space
    assert all(np.isfinite(errors))
    assert len(set(errors)) == 3


def test_ray_ones_form_gives_the_same_step():
    parts, seen = ported(), []
    policy = policies.PPOTorchPolicy.with_updates(
        name="Central",
        postprocess_fn=parts.add_partner,
        loss_fn=parts.central_loss,
        optimizer_fn=lambda policy, config: torch.optim.SGD(policy.model.parameters(), 0.1),
        before_loss_init=lambda policy, *args: seen.append(policy.tag),
        mixins=[policies.KLCoeffMixin, type("Tagged", (), {"tag": 7})],
    )
    cls = PPO.with_updates(name="Own", default_policy=policy, get_policy_class=None)
    given = settings(parts, "Flat", many=True) | {"minibatch_size": None}
    with old_algorithm("Central", "Flat", many=True) as old, running(cls(given)) as new:
        assert_same_step(old, new)
        assert new.get_policy("a").tag == 7
    assert set(seen) == {7}


@pytest.mark.slow
def test_remote_runners_checkpoints_and_added_policies(tmp_path):
    parts = ported()
    ray.cloudpickle.register_pickle_by_value(parts)
    given = settings(parts, "Flat", many=True, num_env_runners=1)
    given["policies"]["a"] = parts.Curious, None, None, {"scale": 0.0}
    with running(PPO(given)) as algorithm:
        algorithm.add_policy(
            "c", parts.Curious, policy_mapping_fn=lambda x, *_, **__: x.replace("b", "c")
        )
        algorithm.restore(algorithm.save(tmp_path))
        algorithm.train()
        learned = algorithm.train()["info"]["learner"]
        assert [algorithm.get_policy(name).config.get("scale") for name in "c"] == [0.3]
    assert {"penalty"} <= learned["a"]["learner_stats"].keys() & learned["c"][
        "learner_stats"
    ].keys()


class Batches(policies.PPOTorchPolicy):
    def learn_on_batch(self, batch):
        return self.anything(batch)


class Shortens(policies.PPOTorchPolicy):
    def postprocess_trajectory(self, batch, *args):
        return super().postprocess_trajectory(batch)[1:]


@pytest.mark.parametrize(
    ("base", "policy", "message"),
    [
        (PPO, Batches, r"would not call \['learn_on_batch'\]"),
        (PPO, Shortens, "needs one row for each"),
        (DQN, Shortens, "DQN cannot run Shortens"),
        (PPO, dict, "which the new stack cannot run"),
    ],
)
def test_what_cannot_run_is_refused(base, policy, message):
    with pytest.raises(ValueError, match=message):
        base.with_updates(default_policy=policy)(
            {"env": Walk, "num_workers": 0, "train_batch_size": 200}
        ).train()
