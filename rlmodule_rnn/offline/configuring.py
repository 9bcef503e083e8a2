"""The reader of a BC or MARWIL config."""

from __future__ import annotations

from collections.abc import Sequence

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.offline.offline_prelearner import OfflinePreLearner

from rlmodule_rnn.offline.reading import RecurrentPreLearner, WholeEpisodes, refuse_tuples


def prepare_offline(config: AlgorithmConfig, sequence_lengths: Sequence[object]) -> bool:
    """Whether the config now reads whole episodes.

    `sequence_lengths` has the `max_seq_len` of each module that reads earlier steps.
    """
    refuse_tuples(config.observation_space, config.action_space)
    if config.bc_logstd_coeff:
        raise ValueError("RLlib's new loss crashes on `bc_logstd_coeff`. Remove the setting.")
    if config.beta and config.lambda_ != 1:
        raise ValueError(
            f"With `lambda_={config.lambda_}`, RLlib would take MARWIL's targets from a copy of "
            "the critic that never learns. Set it to 1."
        )
    if config.num_learners > 1 and not config.beta:
        # The critic gets no gradient.
        ddp_kwargs = {"find_unused_parameters": True, **config.torch_ddp_kwargs}
        config.framework(torch_ddp_kwargs=ddp_kwargs)
    if not config.input_read_episodes:
        if sequence_lengths:
            raise ValueError(
                "RLlib reads each row of a table, or each old SampleBatch, as one episode, so the "
                "module would learn from the wrong past. Record with `output_write_episodes=True` "
                'and `batch_mode="complete_episodes"`, and set `input_read_episodes=True`.'
            )
        return False
    if getattr(config, "prelearner_use_recorded_module_states", False):
        raise ValueError(
            "Recorded states belong to other weights than those being trained. Remove "
            "`prelearner_use_recorded_module_states`."
        )
    if config.prelearner_buffer_class not in (None, WholeEpisodes):
        raise ValueError(
            "These modules learn from whole episodes, not from a buffer's samples. Remove "
            "`prelearner_buffer_class`."
        )
    if burn_in := getattr(config, "burnin_len", 0):
        if any(isinstance(n, int) and not 0 < burn_in < n for n in sequence_lengths):
            raise ValueError(
                f"`burnin_len={burn_in}` must leave some of a sequence's {sequence_lengths[0]} "
                "steps to train on. Lower it, or raise `max_seq_len`, which counts the burn-in too."
            )
        # RLlib's loss would drop the first steps of each episode too.
        config.burnin_len = 0
        config.prelearner_buffer_kwargs = config.prelearner_buffer_kwargs | {"burn_in": burn_in}
    config.offline_data(prelearner_buffer_class=WholeEpisodes)
    theirs = config.prelearner_class or OfflinePreLearner
    if theirs is OfflinePreLearner:
        config.offline_data(prelearner_class=RecurrentPreLearner)
    elif not issubclass(theirs, RecurrentPreLearner):
        config.offline_data(
            prelearner_class=type(theirs.__name__, (RecurrentPreLearner, theirs), {})
        )
    return True
