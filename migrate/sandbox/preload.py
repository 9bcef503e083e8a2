"""Imported once by the process that the children fork from."""

import contextlib
import gc
import inspect
import io

with contextlib.redirect_stderr(io.StringIO()):
    import ray.rllib.env.single_agent_env_runner
    import torch._dynamo  # noqa: F401

    import rlmodule_rnn.agent.resuming  # noqa: F401

    with contextlib.suppress(ImportError):  # Only legacy classes need the old stack.
        import ray.rllib.evaluation.rollout_worker
        import ray.rllib.policy.torch_policy  # noqa: F401

# Each of RLlib's connectors calls this, and the first call looks up the file of every module.
inspect.stack()
gc.freeze()  # Or a child's collections would walk, and so copy, all that is imported.
