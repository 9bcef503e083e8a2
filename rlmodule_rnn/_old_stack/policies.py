"""Which parts of an old torch policy still run, for the codemod and at run time alike."""

from __future__ import annotations

from collections.abc import Iterable

#: An argument of a policy's `with_updates` -> the method that it becomes.
FUNCTIONS = {
    "loss_fn": "loss",
    "stats_fn": "stats_fn",
    "postprocess_fn": "postprocess_trajectory",
    "extra_action_out_fn": "extra_action_out",
    "extra_grad_process_fn": "extra_grad_process",
}
#: Those that run in the constructor.
SET_UP_FUNCTIONS = set(
    "validate_spaces before_init before_loss_init after_init _after_loss_init".split()
)
_OTHER_UPDATES = {"name", "mixins", "optimizer_fn", "get_default_config"}
#: The arguments of an algorithm's `with_updates`.
ALGORITHM_UPDATES = {
    "name",
    "default_config",
    "default_policy",
    "get_policy_class",
    "validate_config",
}

CALLED_METHODS = (
    *FUNCTIONS.values(),
    "extra_grad_info",
    "optimizer",
    "update_kl",
    "on_global_var_update",
)
#: The old stack called these too, and nothing does now.
UNCALLED_METHODS = frozenset(
    """
    _compute_action_helper action_distribution_fn action_sampler_fn apply_gradients compute_actions
    compute_actions_from_input_dict compute_gradients compute_single_action
    extra_compute_grad_fetches get_initial_state get_state get_weights learn_on_batch
    learn_on_loaded_batch load_batch_into_buffer make_model make_model_and_action_dist set_state
    set_weights
    """.split()
)


def unsupported_updates(keywords: Iterable[str]) -> list[str]:
    return sorted(set(keywords) - FUNCTIONS.keys() - SET_UP_FUNCTIONS - _OTHER_UPDATES)
