"""One record for each algorithm, which says all that the library and the codemod do for it.

It imports neither torch nor Ray.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal


@dataclass(frozen=True)
class AlgorithmRecord:
    #: As Tune names it. Its config class has this name and "Config".
    name: str
    #: `configure` mends the learner, the replay buffer or the reader of recordings accordingly.
    learns_from: Literal["rollouts", "replay", "recordings"] | None = None
    #: The function that makes the library's module for it. None if it needs modules of its own.
    spec: str | None = "recurrent_spec"
    #: `rlmodule_rnn.upgrade` has a class for it, and `migrate` upgrades its configs.
    is_upgraded: bool = True
    #: If it has left RLlib, the algorithm on which `rlmodule_rnn.upgrade` builds it.
    rebuilt_on: str | None = None
    #: The algorithms that Ray has removed, and to which this one is the nearest.
    replaces: str = ""
    #: It trains ported classes, and so its old `model` dict becomes a spec.
    trains_ports: bool = False
    #: It puts Q heads on a model, and explores by epsilon.
    has_q_heads: bool = False
    #: It has critics of actions beside the policy.
    has_q_critics: bool = False
    estimates_advantages: bool = False
    #: Its learner works in a thread while the runners sample, and corrects for that by V-trace.
    is_asynchronous: bool = False
    #: Which of `gamma` and `lambda` each module may have of its own.
    discounts_per_module: tuple[str, ...] = ()
    #: The first Ray in which its schedules counted the steps of all agents.
    counts_agent_steps_since: tuple[int, int] | None = None
    #: Its old default of `num_gpus`.
    old_gpus: int = 0
    #: Its old default of `vf_share_layers`, where that must be spelled out.
    old_shares_layers: bool | None = None
    #: A pattern for the names of the old Policy classes that have its kind of model.
    old_policies: str = ""

    @property
    def is_on_policy(self) -> bool:
        return self.learns_from == "rollouts"

    @property
    def trains_in_batches(self) -> bool:
        """It fills a batch of `train_batch_size`, and counts each of its steps as trained once."""
        return self.is_on_policy and not self.is_asynchronous

    @property
    def module(self) -> str:
        """Where its config class is imported from."""
        in_rllib = f"ray.rllib.algorithms.{self.name.lower()}"
        return "rlmodule_rnn.upgrade" if self.rebuilt_on else in_rllib


_RECORDS = (
    AlgorithmRecord("PG", "rollouts", rebuilt_on="PPO", trains_ports=True, old_policies="^PG"),
    AlgorithmRecord(
        "PPO",
        "rollouts",
        replaces="A2C DDPPO MAML MBMPO ES ARS QMIX MADDPG ALPHAZERO LEELACHESSZERO BANDITLINUCB "
        "BANDITLINTS RANDOMAGENT",
        trains_ports=True,
        estimates_advantages=True,
        discounts_per_module=("gamma", "lambda"),
        counts_agent_steps_since=(1, 13),
        old_shares_layers=False,
        old_policies="PPO",
    ),
    AlgorithmRecord(
        "APPO",
        "rollouts",
        replaces="A3C ALPHASTAR",
        trains_ports=True,
        is_asynchronous=True,
        discounts_per_module=("gamma",),
        counts_agent_steps_since=(2, 0),
        old_shares_layers=True,
        old_policies="A3C",
    ),
    AlgorithmRecord(
        "IMPALA",
        "rollouts",
        trains_ports=True,
        is_asynchronous=True,
        discounts_per_module=("gamma",),
        counts_agent_steps_since=(2, 0),
        old_gpus=1,
        old_policies="IMPALA|Impala|VTrace",
    ),
    AlgorithmRecord(
        "DQN",
        "replay",
        "recurrent_q_spec",
        replaces="APEX APEXDQN SIMPLEQ SLATEQ",
        trains_ports=True,
        has_q_heads=True,
        old_policies="DQN|R2D2",
    ),
    AlgorithmRecord(
        "R2D2",
        "replay",
        "recurrent_q_spec",
        rebuilt_on="DQN",
        trains_ports=True,
        has_q_heads=True,
    ),
    AlgorithmRecord(
        "SAC",
        "replay",
        "recurrent_sac_spec",
        replaces="DDPG TD3 APEXDDPG RNNSAC",
        trains_ports=True,
        has_q_critics=True,
        old_policies="SAC|DDPG|TD3",
    ),
    AlgorithmRecord("BC", "recordings", estimates_advantages=True),
    AlgorithmRecord(
        "MARWIL", "recordings", replaces="CRR DT", estimates_advantages=True, old_policies="MARWIL"
    ),
    AlgorithmRecord("CQL", "recordings", None, has_q_critics=True, old_policies="CQL"),
    AlgorithmRecord("IQL", "recordings", None, is_upgraded=False, estimates_advantages=True),
    AlgorithmRecord("TQC", "replay", None, is_upgraded=False, has_q_critics=True),
    AlgorithmRecord("DreamerV3", None, None, is_upgraded=False, replaces="DREAMER"),
)
_BY_CONFIG = {f"{record.name}Config": record for record in _RECORDS}

#: Those that an old config can be brought to.
UPGRADED = {record.name: record for record in _RECORDS if record.is_upgraded}
#: The others, and the nearest one that is left.
REMOVED = {old: record.name for record in _RECORDS for old in record.replaces.split()}
#: An algorithm that is known only at run time.
ANY = "?"


def names_where(test: Callable[[AlgorithmRecord], object]) -> tuple[str, ...]:
    return tuple(name for name, record in UPGRADED.items() if test(record))


IN_RLLIB = frozenset(names_where(lambda record: not record.rebuilt_on))
TRAIN_PORTS = frozenset(names_where(lambda record: record.trains_ports))
Q_LEARNING = frozenset(names_where(lambda record: record.has_q_heads))
#: The words by which a row of `old_settings.toml` names several algorithms.
GROUPS = {
    "on_policy": names_where(lambda record: record.is_on_policy),
    "replay": names_where(lambda record: record.learns_from == "replay"),
    "q_learning": names_where(lambda record: record.has_q_heads),
    "online": names_where(lambda record: record.learns_from != "recordings"),
    "synchronous": names_where(lambda r: r.learns_from != "recordings" and not r.is_asynchronous),
}


def record_named(name: str) -> AlgorithmRecord:
    """A blank one for a name that has none."""
    return _BY_CONFIG.get(f"{name}Config") or AlgorithmRecord(name, is_upgraded=False)


def record_of(config: object) -> AlgorithmRecord:
    """That of RLlib's algorithm which the config is, or is derived from."""
    names = [cls.__name__ for cls in type(config).__mro__ if cls.__module__.startswith("ray.")]
    return record_named(next(filter(_BY_CONFIG.get, names), names[0]).removesuffix("Config"))


@cache
def algorithm_named(name: str) -> str | None:
    """The algorithm behind "PPO", "contrib/MADDPG", `ImpalaTrainer` or `APPOConfig`."""
    short = re.sub(r"^contrib/|(Trainer|Agent|Config)$|_", "", name).upper()
    short = "RANDOMAGENT" if short == "RANDOM" else short
    return short if short in UPGRADED or short in REMOVED else None


def old_policies(test: Callable[[AlgorithmRecord], object]) -> str:
    """A pattern for the old Policy classes of the algorithms that pass `test`."""
    return "|".join(filter(None, (record.old_policies for record in _RECORDS if test(record))))


_SAC_SPEC = "`rlmodule_rnn.recurrent_sac_spec` for memory or masks"


def removal_message(algorithm: str) -> str:
    message = f"{algorithm} is gone; the nearest is {REMOVED[algorithm]}"
    return message + f", with {_SAC_SPEC}" * (REMOVED[algorithm] == "SAC")


def no_ports_message(algorithm: str) -> str:
    return f"{algorithm} cannot train a ported class"
