"""The member names of the classes involved. Tests hold these lists to the installed packages."""

from __future__ import annotations

#: What a PortedModule has and a legacy model did not.
RLMODULE_NAMES = frozenset(
    """
    CLASS_AND_CTOR_ARGS_FILE_NAME METADATA_FILE_NAME STATE_FILE_NAME _boundary _call_forward
    _catalog_ctor_error _check_component _default_input_specs _forward _forward_exploration
    _forward_inference _forward_train _get_subcomponents _has_direct_forward _has_direct_setup
    _has_old_loss _has_time_axis
    _in_eval_mode _is_direct _is_setup _is_stateful _last_call _own_target _remember
    _restore_all_subcomponents_from_path _rllib_arguments _rollout_step _target_network
    _unregistered
    action_dist_cls as_multi_rl_module as_state_out catalog check_rollout_batch
    compute_advantage_distribution compute_q_values compute_values config first_action flat_obs_from
    fold_time forward_exploration forward_form forward_inference forward_target forward_train
    from_checkpoint get_checkpointable_components get_ctor_args_and_kwargs
    get_exploration_action_dist_cls get_inference_action_dist_cls get_metadata get_state
    get_target_network_pairs get_train_action_dist_cls has_own_learner has_stock_loss
    history_length inference_only
    initial_state_list input_specs_exploration input_specs_inference input_specs_train is_stateful
    learner_only learns_q_values make_target_networks obs_from observation_space
    output_specs_exploration output_specs_inference output_specs_train restore_from_path
    restores_observations run_forward run_init run_value_function save_to_path set_state setup
    _as_logits
    input_dict_from last_embeddings run_parent setup_form state_as_dict unwrapped values_from
    """.split()
)

#: The public methods that a legacy model inherited.
INHERITED_METHODS = frozenset(
    """
    add_module apply bfloat16 buffers children compile context cpu cuda custom_loss double eval
    extra_repr float forward forward_rnn get_buffer get_extra_state get_initial_state get_parameter
    get_submodule half import_from_h5 ipu is_time_major last_output load_state_dict metrics modules
    mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train trainable_variables type value_function
    variables xpu zero_grad
    """.split()
)

#: The constructor's arguments in order, which the base constructor also stored under these names.
CONSTRUCTOR_ARGUMENTS = ("obs_space", "action_space", "num_outputs", "model_config", "name")

STATE_METHOD = "get_initial_state"
RENAMED_STATE_METHOD = "initial_state_list"
RENAME_PREFIX = "legacy_"
