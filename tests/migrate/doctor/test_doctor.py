"""`migrate doctor` names the true cause and nothing else."""

import shutil

import gymnasium
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from memory_tasks import CueAndMask
from ray.rllib.algorithms.ppo import PPOConfig

from migrate.codes import RULES
from migrate.testing import diagnose
from rlmodule_rnn import recurrent_spec
from tests.support.cli import FIXTURES, ROOT, migrate, run, slow, snapshot, write
from tests.support.rl import BOX, THREE, built, ported_spec

MASKED = 'observation-space = "Dict(action_mask=MultiBinary(3), x=Box(-1, 1, (4,)))", action-space = "Discrete(3)"'
SETTINGS = f"""
[tool.migrate]
observation-space = "Box(-1, 1, (4,))"
action-space = "Discrete(3)"
[tool.migrate.classes]
Saturates = {{ observation-space = "Box(0, 1, (10000,))", action-space = "MultiDiscrete([4, 4])" }}
MultipliesByTheMask = {{ {MASKED} }}
UnclampedLog = {{ {MASKED} }}
SoundMask = {{ {MASKED} }}
"""

# class -> (the faults, words of the evidence)
EXPECTED = {
    "Healthy": ([], ""),
    "SoundMask": ([], ""),
    "NewStack": ([], ""),
    "Typo": (["D101"], "no attribute 'shap'"),
    "OldKeyword": (["D102"], "max_seq_len"),
    "Stateless": (["D103"], "'NoneType' object has no attribute 'shape'"),
    "Amnesiac": (["D103"], "no initial state"),
    "NewStackWithoutStateOut": (["D103", "D107"], "state_out"),
    "LayersFirst": (["D104"], "enters as [3, 1, 16] and leaves as [1, 3, 16]"),
    "StepOnly": (["D105"], "15 observations with 3 states"),
    "RepeatsItsState": (["D105"], "3 of 15 steps"),
    "StacksOnAxisZero": (["D106"], "3 of 15 steps"),
    "DropsItsState": (["D107"], "state that is passed in has no effect"),
    "NewStackThatTrainsOtherwise": (["D107"], "0 of 15 steps"),
    "CentresTheBatch": (["D108"], "other rows"),
    "LooksAhead": (["D109"], "later steps"),
    "Saturates": (["D110"], "largest cell state at steps 40 to 42"),
    "Blind": (["D111"], "same for every observation"),
    "Stubborn": (["D111"], "picks [0] in all 45 steps"),
    "MultipliesByTheMask": (["D112"], "of the probability"),
    "UnclampedLog": (["D113"], "all zeros"),
    "Spare": (["D114"], "110 of"),
    "Drops": (["D115"], "dropout"),
    "TooEarly": (["D101", "M106", "M110", "M205"], "self.num_outputs"),
}


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    write(
        folder, {"patients.py": (FIXTURES / "patients.py").read_bytes(), "pyproject.toml": SETTINGS}
    )
    return folder


@pytest.fixture(scope="module")
def report(patients):
    before = snapshot(patients)
    result = migrate("doctor", patients)
    assert (result.status, snapshot(patients)) == (1, before)
    return result.json


def findings_of(report, name):
    return [f for f in report["findings"] if f["message"].replace(":", " ").split()[0] == name]


@pytest.mark.parametrize("name", EXPECTED)
def test_diagnosis(report, name):
    expected, words = EXPECTED[name]
    faults = [f for f in findings_of(report, name) if f["level"] == "manual"]
    assert sorted(f["code"] for f in faults) == expected
    assert words in " ".join(f["message"] for f in faults)
    (examined,) = (one for one in report["examined"] if one["name"] == name)
    assert examined["status"] == ("faulty" if expected else "healthy")
    source = (FIXTURES / "patients.py").read_text()
    for fault in faults:
        if (
            f"  # {fault['code']}" in source
            and "NewStack" not in name
            and (name, fault["code"]) != ("TooEarly", "D101")
        ):
            assert source.splitlines()[fault["line"] - 1].endswith(f"# {fault['code']}")


def test_every_code_has_a_case():
    tested = {code for expected, _ in EXPECTED.values() for code in expected}
    tested |= {"D201", "D202", "D203"}
    assert {code for code in RULES if code[0] == "D"} <= tested


def test_missing_state_at_inference_is_a_note(report, patients):
    (note,) = findings_of(report, "Healthy")
    assert (note["code"], note["level"]) == ("D201", "note")
    assert "'NoneType' object has no attribute 'shape'" in note["message"]
    assert run("doctor", patients, "--class", "Healthy").status == 0


def test_port_keeps_some_faults_and_mends_others(patients, tmp_path):
    copy = shutil.copytree(patients, tmp_path / "copy")
    migrate(copy)
    expected = {
        "Saturates": ["D110"],
        "StacksOnAxisZero": ["D202"],
        "UnclampedLog": [],
        "OldKeyword": [],
    }
    result = migrate("doctor", copy, *(part for name in expected for part in ("--class", name)))
    assert {one["name"]: one["codes"] for one in result.json["examined"]} == expected


def test_class_from_elsewhere_with_an_env(project):
    write(project, {"config.json": '{"core": "gru", "prev_action": true}'})
    name = "rlmodule_rnn.modules.actor_critic:RecurrentActorCritic"
    result = run(
        "doctor", ".", "--class", name, "--env", "CartPole-v1", "--model-config", "config.json"
    )
    assert (result.status, "real steps" in result.out) == (0, True)
    assert run("doctor", ".").status == 2


@pytest.mark.parametrize(("length", "is_told"), [(9, True), (11, False), ("null", False)])
def test_episodes_that_are_much_longer_than_sequences(project, length, is_told):
    write(project, {"config.json": f'{{"hidden_size": 8, "max_seq_len": {length}}}'})
    shutil.copy(ROOT / "examples/memory_tasks.py", project)
    name = "rlmodule_rnn.modules.actor_critic:RecurrentActorCritic"
    flags = "--env", "memory_tasks:LateEcho", "--model-config", "config.json"
    result = run("doctor", ".", "--class", name, *flags)
    assert (result.status, "D203" in result.out) == (0, is_told), result.out


def test_modules_are_told_by_their_ancestry_and_not_by_their_names(project):
    source = """
    from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
    from ray.rllib.examples.rl_modules.classes.autoregressive_actions_rlm import (
        AutoregressiveActionsRLM,
    )
    from ray.rllib.gone import Base, CallbacksOfRLModule
    from torch import nn
    from rlmodule_rnn.modules.q_network import RecurrentQNetwork

    class Picker(RecurrentQNetwork): ...
    class Chooser(AutoregressiveActionsRLM): ...
    class Orphan(Base):
        def _forward(self, batch): ...

    class NoRLModule(nn.Module): ...
    class MyActorCritic(NoRLModule): ...
    class Hooks(CallbacksOfRLModule): ...
    class Team(MultiRLModule): ...
    """
    write(project, {"nets.py": source})
    examined = migrate("doctor", ".", "--env", "CartPole-v1").json["examined"]
    statuses = {one["name"]: one["status"] for one in examined}
    assert list(statuses) == ["Picker", "Chooser", "Orphan"]
    assert (statuses["Picker"], statuses["Orphan"]) == ("healthy", "not checked")


@pytest.mark.parametrize("core", ["gru", *slow("lstm", "mingru", "attention", "none")])
def test_nothing_in_the_librarys_modules(core):
    torch.manual_seed(0)
    assert (
        diagnose(
            recurrent_spec(core=core, normalize_observations=True), gymnasium.make("Pendulum-v1")
        )
        == []
    )
    assert diagnose(recurrent_spec(core=core, prev_action=True, num_layers=2), CueAndMask()) == []
    wide = Dict(action_mask=MultiBinary(5), x=Box(0, 255, (10_000,)))
    assert (
        diagnose(
            built(wide, MultiDiscrete([2, 3]), core=core, hidden_size=256, vf_share_layers=True)
        )
        == []
    )


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_nothing_in_rllibs_default_lstm(env, shared):
    torch.manual_seed(0)
    env = gymnasium.make(env)
    config = PPOConfig().rl_module(
        model_config={"use_lstm": True, "max_seq_len": 20, "vf_share_layers": shared}
    )
    assert diagnose(config.get_rl_module_spec(env=env).build(), env) == []


@pytest.mark.usefixtures("zoo")
def test_diagnose_leaves_the_module_and_the_seed_alone():
    module = ported_spec("recurrent.Dropper", BOX, THREE).build()
    weights, seed = {k: v.clone() for k, v in module.state_dict().items()}, torch.get_rng_state()
    (finding,) = diagnose(module)
    assert (finding.code, finding.path.name) == ("D115", "recurrent.py")
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed)


def test_model_that_hangs_is_not_checked(project):
    source = (
        (FIXTURES / "patients.py")
        .read_text()
        .replace(
            "        rows = self.embed", "        while True: pass\n        rows = self.embed", 1
        )
    )
    write(project, {"patients.py": source})
    (examined,) = migrate("doctor", ".", "--class", "Healthy", "--timeout", "2").json["examined"]
    assert (examined["status"], "still running" in examined["notes"][0]) == ("not checked", True)


def test_no_state_where_rllibs_own_forward_fails(project):
    source = (ROOT / "examples/legacy_project/models/scout.py").read_text()
    write(project, {"scout.py": source.replace("[torch.zeros(self.gru.hidden_size)]", "[]")})
    assert migrate("doctor", ".", "--env", "CartPole-v1").codes == ["D103"]
