"""Builds a port with the arguments that the old stack gave its model."""

from __future__ import annotations

import inspect
import warnings
from abc import ABCMeta
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from gymnasium import spaces
from torch import nn

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.switches import RAW_ACTIONS, RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn._util.spaces import leaf_spaces
from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported import memory, preprocessing, q_heads
from rlmodule_rnn.ported.adapter import direct
from rlmodule_rnn.ported.adapter.boundary import Boundary, fix_random_initial_state
from rlmodule_rnn.ported.adapter.distribution import ForModel
from rlmodule_rnn.ported.adapter.unregistered import Unregistered, draws_so_far
from rlmodule_rnn.ported.adapter.windows import StateWindows
from rlmodule_rnn.ported.defaults import (
    copy_containers,
    is_import_path,
    refuse_preprocessor,
    with_defaults,
)
from rlmodule_rnn.ported.distributions import distribution_named, get_action_dist, not_ported
from rlmodule_rnn.ported.q_heads import QHeads
from rlmodule_rnn.ported.views import history_needed

T = TypeVar("T")

RLLIB_ARGUMENTS = {
    "observation_space",
    "action_space",
    "inference_only",
    "learner_only",
    "model_config",
    "catalog_class",
}
_OLD_ARGUMENTS = ("obs_space", "action_space", "num_outputs", "model_config", "name")


def call_with_options(build: Callable[..., T], options: Mapping[str, Any], **always: object) -> T:
    """Pass the custom options as keywords; like the old stack, all of them or else none."""
    try:
        return build(**{**always, **options})
    except TypeError as error:
        refusals = ("__init__() got an unexpected ", "setup() got an unexpected ")
        if not options or not any(refusal in str(error) for refusal in refusals):
            raise
    return build(**always)


class TwoConstructors(ABCMeta):
    """Sends RLlib's arguments to the RLModule's constructor and the old five to the class's."""

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        _ray.reraise_setup_error(args)
        is_rllibs = not args and "observation_space" in kwargs and kwargs.keys() <= RLLIB_ARGUMENTS
        choose = vars(cls).get("_class_for") if is_rllibs else None
        module: Any = object.__new__(choose(kwargs.get("model_config")) if choose else cls)
        if is_rllibs:
            draws = draws_so_far()
            _construct(module, kwargs)
            _track_unregistered(module, kwargs, drew=draws_so_far() != draws)
        else:
            build_as_part(module, args, kwargs)
        return module


def _construct(module: BaseModule, arguments: dict[str, Any]) -> BaseModule:
    module.setup = partial(_set_up, module)
    BaseModule.__init__(module, **arguments)
    return module


def _track_unregistered(module: BaseModule, arguments: dict[str, Any], drew: bool) -> None:
    if (boundary := vars(module).get("_boundary")) is None:
        return
    tracked = Unregistered(module, boundary.written)
    tracked.find_draws(module, lambda: _construct(object.__new__(type(module)), arguments), drew)
    tracked.find_drift(module, boundary.written or (), boundary.step_of_ones)
    module._unregistered = tracked


def _set_up(module: BaseModule) -> None:
    """RLlib calls `setup` with no arguments and nothing prepared, which a direct one needs."""
    del module.__dict__["setup"]
    if module._has_direct_setup:
        build_as_rlmodule(module)
    else:
        module.setup()


def build_as_part(module: BaseModule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    nn.Module.__init__(module)
    # The model around this one was written against a list.
    module.get_initial_state = module.initial_state_list
    if module._has_direct_setup:
        if "observation_space" in kwargs:
            kwargs["obs_space"] = kwargs.pop("observation_space")
        by_name = _OLD_ARGUMENTS[len(args) :]
        if missing := [name for name in by_name if name not in kwargs]:
            raise TypeError(f"As a part of a model, {type(module).__name__} also needs {missing}.")
        module._remember(*args[:5], *map(kwargs.pop, by_name))
        module.setup(*args[5:], **kwargs)
    else:
        type(module).__init__(module, *args, **kwargs)
    module.get_initial_state = module.initial_state_list  # It may have been assigned.


def build_as_rlmodule(module: BaseModule) -> None:
    cls = type(module)
    module._rllib_arguments = BaseModule.get_ctor_args_and_kwargs(module)[1]
    config = with_defaults(module.model_config)
    refuse_preprocessor(config, cls.__name__)
    obs_space = module.observation_space
    if not is_in_force(RAW_OBSERVATIONS, config):
        obs_space = preprocessing.processed_space(obs_space)
        preprocessing.warn_about_key_order(module.observation_space)

    heads = q_heads.QHeads.of(config, cls.__name__, module.action_space)
    if heads:
        module.learns_q_values = True
        config["no_final_linear"] = bool(heads.hiddens) or config["no_final_linear"]
    _build_layers(module, obs_space, config, heads)
    if module.model_config.get("max_seq_len") != config["max_seq_len"]:
        module.model_config = {**module.model_config, "max_seq_len": config["max_seq_len"]}
    _connect(module, config, heads)


def _build_layers(
    module: BaseModule, obs_space: spaces.Space, config: dict[str, Any], heads: QHeads | None
) -> None:
    cls, wrapper, width = (
        type(module),
        memory.wrapper_for(config, type(module)),
        heads and heads.width,
    )
    given, options = copy_containers(config), config["custom_model_config"]
    for_heads = heads.keywords() if heads else {}
    always = for_heads if q_heads.has_own_heads(cls) else {}
    if is_sac := hasattr(cls, "_prepare_arguments"):
        always, wrapper = module._prepare_arguments(config), None
    elif is_import_path(config["custom_model"]):
        given, options, always, wrapper = copy_containers(for_heads | options), {}, {}, None

    def construct(**keywords: object) -> None:
        nn.Module.__init__(module)  # Forget the layers of a refused first attempt.
        outputs = None if wrapper else width
        is_open = not (wrapper or outputs or is_sac)
        if is_open and not module._has_direct_setup:
            outputs = logits_width(module)
        name = "q_func" if heads else "sac_model" if is_sac else "default_model"
        arguments = (obs_space, module.action_space, outputs, given, name)
        module._remember(*arguments)
        if not module._has_direct_setup:
            cls.__init__(module, *arguments, **keywords)
            return
        if is_open:
            del module.num_outputs  # Worked out when asked for: `setup` may set the distribution.
        module.setup(**keywords)

    gets_heads = heads and not q_heads.has_own_heads(cls)
    if wrapper:
        with memory.explaining_missing_width(cls.__name__):
            construct()  # The old wrappers passed no options on.
    elif gets_heads:
        _construct_without_options(module, construct, options)
    else:
        call_with_options(construct, options, **always)
    logits = logits_width(module)
    module._is_direct = module._has_direct_forward and not wrapper
    if wrapper:
        wrapper(module, width or logits, config)
    if gets_heads and width:
        takes_options = options.keys() <= q_heads.KEYWORDS
        q_heads.add_heads(module, width, **for_heads | (options if takes_options else {}))


def _construct_without_options(
    module: BaseModule, construct: Callable[..., None], options: Mapping[str, Any]
) -> None:
    """The old DQN kept the keywords for its heads, and old weights have the resulting shapes."""
    try:
        construct()
    except (TypeError, KeyError):
        if not options:
            raise
        call_with_options(construct, options)  # It needs them, so it has no such weights.
        return
    cls = type(module)
    named = inspect.signature(cls.setup if module._has_direct_setup else cls.__init__).parameters
    if lost := [k for k in options if k in named and repr(named[k].default) != repr(options[k])]:
        warnings.warn(
            f"Under DQN, {cls.__name__} does not get {lost} as keywords, and did not on the old "
            "stack, so it has their defaults. To apply them, read them from "
            '`self.model_config["custom_model_config"]`.',
            stacklevel=2,
        )


def _connect(module: BaseModule, config: dict[str, Any], heads: QHeads | None) -> None:
    StateWindows.add_if_needed(module)
    fix_random_initial_state(module)
    boundary = Boundary(module, config, heads)
    module.history_length = history_needed(boundary.views)
    if heads and heads.num_atoms > 1 and boundary.initial_state:
        raise ValueError(
            f"{type(module).__name__} has state, and RLlib's distributional loss takes no time "
            "axis. Set `num_atoms=1`."
        )
    if module._has_direct_forward:
        direct.guard(module)


def has_own(module: BaseModule, method: str) -> bool:
    """Whether a port overrides a method that `PortedModule` has."""
    return sum(method in vars(base) for base in type(module).__mro__) > 1


def logits_width(module: BaseModule) -> int:
    """Also settles the action distribution, unless `setup` has."""
    config, space = with_defaults(module._rllib_arguments["model_config"]), module.action_space
    if module.action_dist_cls is None and distribution_named(config["custom_action_dist"]):
        is_raw = is_in_force(RAW_ACTIONS, config)
        module.action_dist_cls = ForModel(module, space, is_raw, *get_action_dist(space, config))
    if module.action_dist_cls is None:
        if custom := config["custom_action_dist"]:
            # Logits mean the same to any categorical; continuous outputs do not.
            if any(isinstance(leaf, spaces.Box) for leaf in leaf_spaces(space)):
                raise ValueError(not_ported(custom))
            warnings.warn(f"{not_ported(custom)} Until then, the default is used.", stacklevel=2)
        module.action_dist_cls = ActionDistribution.for_space(space, zero_based=True)
    return module.get_train_action_dist_cls().required_input_dim(space)
