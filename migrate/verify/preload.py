"""Imported once by the process that the children fork from."""

import contextlib
import io

with contextlib.redirect_stderr(io.StringIO()):
    import ray.rllib.env.single_agent_env_runner
    import ray.rllib.evaluation.rollout_worker
    import ray.rllib.policy.torch_policy  # noqa: F401
    import torch._dynamo  # noqa: F401

    import rlmodule_rnn  # noqa: F401
