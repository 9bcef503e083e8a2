"""Converted checkpoints give what the Rays that wrote them gave."""

import json
import re
import shutil
from dataclasses import asdict

import gymnasium
import msgpack
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.codes.errors import MigrateError
from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.child import serialization
from rlmodule_rnn import Agent
from rlmodule_rnn.agent.step import PolicyStep
from rlmodule_rnn.checkpoints.converted import Converted
from tests.support.cli import ROOT, edit, migrate, run, snapshot, write
from tests.support.old_checkpoints import (
    KEEPER,
    SOURCE,
    altered,
    converted,
    copy_of,
    expected,
    old,
    policy_state,
    ported_project,
)

CASES = ["custom", "use_lstm", "use_attention", "filter", "two_policies"]
CHECKPOINTS = [
    *((version, case) for version in ("1.13.0", "2.9.3", "2.61.0") for case in CASES),
    *((version, "image_and_more") for version in ("2.9.3", "2.61.0")),
    # One for each other layout.
    ("1.0.1", "filter"),
    ("1.0.1", "two_policies"),
    ("2.0.1", "two_policies"),
    ("2.2.0", "two_policies"),
    ("2.2.0", "image_and_more"),
]


@pytest.fixture
def in_project(monkeypatch):
    monkeypatch.chdir(ported_project())


def assert_plays_as_recorded(folder, episodes, monkeypatch):
    logits, decide = [], PolicyStep.decide

    def spy(*args):
        result = decide(*args)
        logits.append(result[1].reshape(-1).numpy())
        return result

    monkeypatch.setattr(PolicyStep, "decide", spy)
    agent = Agent.from_checkpoint(folder)
    assert len(episodes) == 2
    for episode in episodes:
        agent.reset()
        for name, own in episode.items():
            logits.clear()
            steps = zip(own["obs"][:-1], [None, *own["rewards"]], strict=False)
            actions = [agent.act(obs, reward, agent_id=name) for obs, reward in steps]
            assert len(actions) == 13
            assert np.ptp(own["logits"], axis=0).max() > 1e-3
            np.testing.assert_allclose(logits, own["logits"], rtol=0, atol=1e-5)
            np.testing.assert_allclose(actions, own["env_actions"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("version", "case"), CHECKPOINTS)
def test_logits_and_actions_are_those_of_the_old_ray(version, case, monkeypatch):
    assert_plays_as_recorded(converted(version, case), expected(version, case), monkeypatch)


def test_command_writes_a_plain_module_checkpoint(in_project, tmp_path):
    source, new = old("1.13.0", "custom"), tmp_path / "deep" / "new"
    before = snapshot(source.parent)
    result = migrate("checkpoint", source, new, "--module", KEEPER)
    assert (result.status, result.json["converted"][0]["module"]) == (0, "Keeper")
    assert snapshot(source.parent) == before
    assert list(new.parent.iterdir()) == [new]

    module = RLModule.from_checkpoint(new / "default_policy")
    episode = expected("1.13.0", "custom")[0]["default_policy"]
    obs = {key: torch.tensor([[o[key] for o in episode["obs"][:-1]]]) for key in episode["obs"][0]}
    batch = {"obs": obs, "state_in": {k: x[None] for k, x in module.get_initial_state().items()}}
    with torch.no_grad():
        logits, values = (
            module.forward_train(batch)["action_dist_inputs"],
            module.compute_values(batch),
        )
    np.testing.assert_allclose(logits[0], episode["logits"], atol=1e-5)
    np.testing.assert_allclose(values[0], episode["values"], atol=1e-5)

    assert "already exists" in run("checkpoint", source, new, "--module", KEEPER).err
    assert "converted already" in run("checkpoint", new, tmp_path / "again").err
    assert "inside the old" in run("checkpoint", source, source / "new").err


def test_docs_have_every_option():
    flags = set(re.findall(r"--[a-z-]+", run("checkpoint", "--help").out)) - {"--help", "--format"}
    assert len(flags) > 3
    assert [
        f for f in flags if f"`{f} " not in (ROOT / "docs/reference/checkpoints.md").read_text()
    ] == []


def test_optimizer_state_goes_to_the_right_parameters():
    kept = Converted.read(converted("2.9.3", "custom") / "default_policy").optimizer
    assert {name.partition(".")[0] for name in kept} == {"mix", "gru", "head"}
    original = policy_state("custom")["_optimizer_variables"][0]["state"]
    # Two of `unused` and two of `frozen` come first.
    np.testing.assert_array_equal(kept["mix.weight"]["exp_avg"], original[4]["exp_avg"])
    np.testing.assert_array_equal(kept["gru.bias_hh_l0"]["exp_avg_sq"], original[9]["exp_avg_sq"])
    assert kept["head.bias"]["step"] == 8


def test_weights_that_do_not_fit_are_named_and_nothing_is_written(in_project, tmp_path):
    def change(state):
        weights = state["weights"]
        weights["extra.weight"] = weights.pop("head.bias")
        weights["gru.bias_ih_l0"] = np.zeros(7, np.float32)
        weights["mix_again.bias"] = weights["mix.bias"] + 1

    result = run("checkpoint", altered(tmp_path, change), tmp_path / "new", "--module", KEEPER)
    assert result.status == 2
    for part in (
        "Missing from the checkpoint: head.bias",
        "Not in the model: extra.weight",
        "gru.bias_ih_l0 is (7,) in the checkpoint and (18,) in the model",
        "One tensor in the model but not in the checkpoint: mix.bias",
    ):
        assert part in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


def test_layers_that_ray_1_never_saved(tmp_path):
    result = run("checkpoint", old("1.13.0", "image_and_more"), tmp_path / "new")
    assert result.status == 2
    assert "Ray 1 neither trained nor saved these layers" in result.err


def test_what_is_not_carried_over_is_work_left(tmp_path):
    def change(state):
        state["_optimizer_variables"] *= 2
        state["connector_configs"]["agent"][1].append(("Sharpen", None))
        space = state["policy_spec"]["observation_space"]["original_space"]["space"]
        space["spaces"] = dict(reversed(space["spaces"].items()))

    result = run("checkpoint", altered(tmp_path, change, "filter"), tmp_path / "new")
    assert result.status == 1
    assert "had 2 optimizers" in result.out
    assert "the connector Sharpen" in result.out
    assert "keys ['kind', 'far'] are not sorted" in result.out
    assert Converted.read(tmp_path / "new/default_policy").statistics.count > 100


def test_ray_2s_late_window_is_pointed_out():
    for length, count in ((1, 0), (2, 1)):
        given = {"model_config": {"attention_use_n_prev_actions": length}}
        (policy,) = read_checkpoint(old("2.9.3", "use_attention"), given).policies.values()
        assert len(policy.notes) == count


def test_msgpack_checkpoint(tmp_path):
    def encode(value):
        """As the package msgpack-numpy does."""
        if not isinstance(value, np.ndarray):
            return "NOT_SERIALIZABLE"
        return {
            b"nd": True,
            b"type": value.dtype.str,
            b"shape": value.shape,
            b"data": value.tobytes(),
        }

    write(tmp_path, {"policy_state.msgpck": msgpack.packb(policy_state("filter"), default=encode)})
    ours, theirs = (
        read_checkpoint(p).policies["default_policy"] for p in (tmp_path, old("2.9.3", "filter"))
    )
    np.testing.assert_equal(
        (ours.weights, asdict(ours.rest)["statistics"]),
        (theirs.weights, asdict(theirs.rest)["statistics"]),
    )


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([], "has the custom model 'keeper'"),
        (["old_models.py:Keeper"], "not of the form pkg.mod:Class"),
        (["other=" + KEEPER], "NAME is one of ['default_policy', 'keeper']"),
        (["keeper=absent:Keeper"], "cannot be imported"),
        (["old_models:Absent"], "does not define Absent"),
        (["old_models:nn.Linear"], "is not an RLModule"),
    ],
)
def test_naming_the_class_wrongly(modules, message, in_project, tmp_path):
    options = [part for module in modules for part in ("--module", module)]
    result = run("checkpoint", old("2.9.3", "custom"), tmp_path / "new", *options)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert message in result.err


def test_earliest_checkpoints_need_their_env_and_config(project, monkeypatch):
    source = copy_of("1.0.1", "filter", project)
    config = json.loads((source.parent / "params.json").read_text())
    for params in source.parent.glob("params.*"):
        params.unlink()
    env = """
        from gymnasium import Env, spaces
        class Far(Env):
            observation_space = spaces.Dict(far=spaces.Box(900, 1000, (2,)), kind=spaces.Discrete(2))
            action_space = spaces.MultiDiscrete([2, 3])
    """
    write(project, {"far.py": env, "config.json": json.dumps({"model": config["model"]})})
    command = ["checkpoint", source / "checkpoint-2", "new"]
    assert "give the config with --model-config" in run(*command).err
    command += ["--model-config", "config.json"]
    assert "Name the env with --env" in run(*command).err
    assert run(*command, "--env", "far:Far").status == 0
    assert_plays_as_recorded("new", expected("1.0.1", "filter"), monkeypatch)


def test_one_policy_of_several(tmp_path):
    whole = old("2.2.0", "two_policies")
    for path, only in ((whole, ["right"]), (whole / "policies/right", [])):
        ((name, policy),) = read_checkpoint(path, only=only).policies.items()
        assert (name, policy.rest.statistics.mean.shape) == ("right", (3,))
    # Until Ray 2.2 the filter was not in the policy's folder.
    with pytest.raises(MigrateError, match="Give that checkpoint's folder"):
        read_checkpoint(shutil.copytree(whole / "policies/right", tmp_path / "alone"))
    partial = copy_of("2.9.3", "two_policies", tmp_path)
    shutil.rmtree(partial / "policies/left")
    with pytest.raises(MigrateError, match="lacks the folder policies/left"):
        read_checkpoint(partial)


def test_options_keep_their_spaces_arrays_and_activations(tmp_path):
    options = {
        "space": spaces.Dict(
            [
                ("z", spaces.Discrete(2, start=1)),
                ("a", spaces.Tuple([spaces.MultiBinary(3), spaces.Box(0, 9, (2,), np.uint8)])),
            ]
        ),
        "table": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "sizes": {1: (2, np.int64(3)), "set": {4}},
        "activation": torch.nn.ELU,
    }

    def change(state):
        state["policy_spec"]["config"]["model"]["custom_model_config"] = options

    (policy,) = read_checkpoint(altered(tmp_path, change)).policies.values()
    stored = policy.model_config["custom_model_config"]
    for form in (stored, json.loads(json.dumps(serialization.tag(stored)))):
        found = serialization.untag(form, spaces)
        np.testing.assert_array_equal(found.pop("table"), options["table"])
        assert found == {key: value for key, value in options.items() if key != "table"}
        assert list(found["space"]) == ["z", "a"]


@pytest.mark.parametrize("value", [shutil.rmtree, {"custom_model": "shutil.rmtree"}])
def test_options_that_are_code_must_be_given_anew(value, tmp_path):
    def change(state):
        state["policy_spec"]["config"]["model"]["custom_model_config"]["hook"] = value

    path = altered(tmp_path, change)
    with pytest.raises(MigrateError, match=r"model\['custom_model_config'\]\['hook'\] is "):
        read_checkpoint(path)
    given = {"model_config": {"custom_model_config": {"hook": None}}}
    (policy,) = read_checkpoint(path, given).policies.values()
    assert policy.model_config["custom_model_config"] == {"width": 6}


def test_cartpole_has_the_returns_that_it_had():
    agent, env = (
        Agent.from_checkpoint(converted("2.9.3", "cartpole")),
        gymnasium.make("CartPole-v1"),
    )
    returns = []
    for seed in range(5):
        agent.reset()
        obs, total, done = env.reset(seed=seed)[0], 0, False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    assert returns == expected("2.9.3", "cartpole")["greedy_returns"] == [500] * 5


def test_module_alone_does_not_act_without_its_filter():
    with pytest.raises(ValueError, match="does not hold the filter's statistics"):
        Agent(RLModule.from_checkpoint(converted("2.9.3", "cartpole") / "default_policy"))


def test_agent_sends_old_checkpoints_to_the_command():
    for path in (
        old("1.13.0", "filter"),
        old("2.9.3", "filter"),
        old("2.61.0", "filter") / "policies/default_policy",
    ):
        with pytest.raises(ValueError, match="Convert it with `migrate checkpoint"):
            Agent.from_checkpoint(path)


def test_format_1_opens_and_a_later_one_is_refused(tmp_path, monkeypatch):
    shutil.unpack_archive(SOURCE / "converted-format-1.zip", tmp_path)
    assert_plays_as_recorded(tmp_path, expected("2.9.3", "two_policies"), monkeypatch)
    edit(tmp_path / "left/converted.json", '"format": 1', '"format": 2')
    with pytest.raises(ValueError, match="newer rlmodule-rnn"):
        Agent.from_checkpoint(tmp_path, policy="left")
    (tmp_path / "right/converted.npz").unlink()
    with pytest.raises(ValueError, match="incomplete or damaged"):
        Agent.from_checkpoint(tmp_path / "right")


def test_verify_uses_the_checkpoints_spaces_config_and_weights(in_project, tmp_path):
    result = migrate(
        "verify", ".", "--checkpoint", old("1.13.0", "custom"), "--emit-tests", tmp_path
    )
    ran_with = result.verdicts["Keeper"]["ran_with"]
    assert (result.status, ran_with["spaces_from"]) == (0, "the checkpoint")
    assert ran_with["model_config"]["custom_model_config"] == {"width": 6}
    (policy,) = read_checkpoint(old("1.13.0", "custom")).policies.values()
    recorded = serialization.load(next(tmp_path.glob("*.npz")))
    np.testing.assert_equal(recorded["weights"], policy.weights)

    write(tmp_path, {"wide.json": '{"custom_model_config": {"width": 7}}'})
    result = migrate(
        "verify",
        ".",
        "--checkpoint",
        old("2.9.3", "custom"),
        "--model-config",
        tmp_path / "wide.json",
    )
    assert (result.status, result.verdicts["Keeper"]["status"]) == (1, "not checked")
    assert (
        "(6, 6) in the checkpoint and (7, 7) in the model"
        in result.verdicts["Keeper"]["reasons"][0]
    )


def test_doctor_examines_the_trained_weights(in_project, tmp_path):
    def saturate(state):
        state["weights"]["gru.weight_ih_l0"] = 1000 * state["weights"]["gru.weight_ih_l0"]

    result = migrate("doctor", ".", "--checkpoint", old("2.9.3", "custom"))
    assert "D110" not in result.codes
    assert "weights of the checkpoint's 'default_policy'" in result.out
    assert "D110" in migrate("doctor", ".", "--checkpoint", altered(tmp_path, saturate)).codes
