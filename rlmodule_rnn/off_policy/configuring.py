"""The buffer, the sequence length and the learner of a DQN or SAC config."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn import _ray
from rlmodule_rnn._ray.replay import stock_name
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.mends.applying import mend_learner
from rlmodule_rnn.off_policy.learners import (
    RecurrentDQNLearner,
    RecurrentSACLearner,
    refuse_unfit_actions,
)
from rlmodule_rnn.off_policy.replay import (
    MENDED,
    SequenceMultiAgentEpisodeReplayBuffer,
    is_sequence_buffer,
)
from rlmodule_rnn.ported.module import PortedModule

logger = logging.getLogger("rlmodule_rnn")

_UNIFORM, _PRIORITIZED = "EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"
_FOR_MANY = "MultiAgent"


def prepare_replay(config: AlgorithmConfig, sequence_lengths: Sequence[Any]) -> None:
    """`sequence_lengths` has the `max_seq_len` of each module that reads earlier steps."""
    is_sac = record_of(config).has_q_critics
    if config.is_multi_agent and config.num_learners > 1:
        raise ValueError(
            "With many agents, RLlib's replay gives each learner other modules, whose gradients "
            "they would mix up. Use `num_learners=0` or 1."
        )
    if sequence_lengths:
        _refuse_unfit_for_sequences(config, sequence_lengths)
        _set_sequence_length(config, sequence_lengths[0])
    _choose_buffer(config, has_memory=bool(sequence_lengths))
    _choose_learner(config, RecurrentSACLearner if is_sac else RecurrentDQNLearner)
    has_specs = is_sac and not _ray.specs_of(config, PortedModule)
    if has_specs and (config.target_entropy not in ("auto", None) or not config.normalize_actions):
        refuse_unfit_actions(_action_space(config), config)


def refuse_rainbow(config: AlgorithmConfig) -> None:
    """For the library's Q network, which has neither part."""
    if config.num_atoms != 1 or config.noisy:
        raise ValueError(
            "`recurrent_q_spec` has no distributional head and no noisy layers. Set "
            "`num_atoms=1` and `noisy=False`; it explores by `epsilon`."
        )


def _refuse_unfit_for_sequences(config: AlgorithmConfig, lengths: Sequence[Any]) -> None:
    length = lengths[0]
    if any(other != length for other in lengths):
        raise ValueError(
            "The replay buffer takes one `max_seq_len` for all of these specs. To search over it, "
            "pass it in `config.rl_module(model_config=...)` and not in the specs."
        )
    if config.n_step != 1:
        raise ValueError(
            f"RLlib replays sequences only with one-step targets. Set `n_step=1`, not "
            f"{config.n_step}."
        )
    burn_in = getattr(config, "burn_in_len", 0)
    if isinstance(length, int) and isinstance(burn_in, int) and not 0 <= burn_in < length:
        raise ValueError(
            f"`burn_in_len={burn_in}` must leave some of a sequence's {length} steps to train on. "
            "Lower it, or raise `max_seq_len`, which counts the burn-in too."
        )


def _set_sequence_length(config: AlgorithmConfig, length: object) -> None:
    """The buffer is told the algorithm's, whatever the module's is."""
    config.rl_module(model_config=_ray.explicit_model_config(config) | {"max_seq_len": length})


def _choose_buffer(config: AlgorithmConfig, has_memory: bool) -> None:
    given: Mapping[str, Any] = config.replay_buffer_config
    kind: Any = given["type"]
    if is_sequence_buffer(kind) and config.is_multi_agent == (_FOR_MANY in stock_name(kind)):
        return
    name = _stock_name(kind)
    if name not in (_UNIFORM, _PRIORITIZED):
        if has_memory or (name and "Episode" not in name):
            raise ValueError(
                f"The replay buffer {kind!r} cannot replay this module's episodes. Set "
                f'`replay_buffer_config={{"type": "{_UNIFORM}", "capacity": ...}}`.'
            )
        return
    if has_memory and name == _PRIORITIZED:
        logger.info("Sequences are replayed uniformly: RLlib prioritizes only single steps.")
        name = _UNIFORM
    name = _FOR_MANY + name if config.is_multi_agent else name
    chosen: dict[str, Any] = {"type": name}
    if name == _UNIFORM or has_memory or config.n_step != 1:
        mended = (
            SequenceMultiAgentEpisodeReplayBuffer
            if has_memory and config.is_multi_agent
            else MENDED[name]
        )
        chosen = {"type": mended, "seed": config.seed}
    config.replay_buffer_config = {**given, **chosen}


def _stock_name(kind: type | str) -> str:
    """That of the buffer's form for one agent, or nothing where the buffer is the user's."""
    if isinstance(kind, type) and kind.__module__ == MENDED[_UNIFORM].__module__:
        kind = kind.__bases__[-1]
    path = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind
    package, _, name = path.rpartition(".")
    return name.removeprefix(_FOR_MANY) if package.partition(".")[0] in ("", "ray") else ""


def _choose_learner(config: AlgorithmConfig, ours: type) -> None:
    theirs, stock = config.learner_class, ours.__bases__[-1]
    if not (isinstance(theirs, type) and issubclass(theirs, stock)):
        raise ValueError(f"`learner_class` must be a subclass of {stock.__name__}, not {theirs!r}.")
    mend_learner(config, [ours])


def _action_space(config: AlgorithmConfig) -> Any:
    """None where only the learner will know it."""
    if config.action_space is not None or config.is_multi_agent:
        return config.action_space
    if (env := _ray.make_env(config)) is None:
        return None
    env.close()
    return env.action_space
