"""Works out the config that a policy ran with, in today's terms."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from rlmodule_rnn._old_stack.sac import SAC_HEADS, heads_in, networks_in
from rlmodule_rnn._old_stack.switches import (
    IN_MODEL_ONLY,
    RAW_OBSERVATIONS,
    from_old_model,
    with_switches_of,
)
from rlmodule_rnn._old_stack.table import HEAD_SETTINGS, UNSET, old_defaults
from rlmodule_rnn.algorithms import ANY, old_policies
from rlmodule_rnn.checkpoints.converted import ACTION_SETTINGS, Converted
from rlmodule_rnn.checkpoints.files import CheckpointError
from rlmodule_rnn.checkpoints.pickles import Opaque
from rlmodule_rnn.checkpoints.values import Decoder, NotConvertible, fields

_WITH_Q_HEADS = old_policies(lambda record: record.has_q_heads)
_WITH_LOGITS = old_policies(lambda record: not (record.has_q_heads or record.has_q_critics))
_OPTIONS = ("custom_model_config", "custom_options")


def overlaid(base: Mapping[Any, Any], own: Mapping[Any, Any]) -> dict[Any, Any]:
    """An algorithm's config under that of one policy, as RLlib merged them."""
    models = [fields(config.get("model")) for config in (base, own)]
    options = {k: fields(models[0].get(k)) | fields(models[1].get(k)) for k in _OPTIONS}
    return {**base, **own, "model": models[0] | models[1] | {k: v for k, v in options.items() if v}}


def model_config(
    config: Mapping[Any, Any], given: Mapping[str, Any], decoder: Decoder, weights: Collection[str]
) -> dict[str, Any]:
    """`given` is the user's own, and wins."""
    stored = dict(fields(config.get("model")))
    if isinstance(custom := stored.get("custom_model"), Opaque):
        # The class itself. A dot in the name would mean an import path, which is built otherwise.
        stored["custom_model"] = class_name(custom)
    overridden = [key for switch, key in IN_MODEL_ONLY.items() if switch in given]
    stored = {key: value for key, value in from_old_model(stored).items() if key not in overridden}
    if config.get("preprocessor_pref", "") is None:
        config = {**config, RAW_OBSERVATIONS: True}
    model = with_switches_of(config, _decoded(stored, given, decoder, "model"))
    if model.pop("lstm_use_prev_action_reward", False) is True:
        model |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    if model.get("custom_options") == UNSET:
        del model["custom_options"]
    # A config from beside the checkpoint lacks its algorithm's default, which the weights show.
    if not isinstance(shared := config.get("vf_share_layers"), bool):
        layers = " ".join(weights)
        shared = "_value_branch." in layers and "_value_branch_separate" not in layers
    model.setdefault("vf_share_layers", shared)
    return model


def q_heads(
    policy_class: str, config: Mapping[Any, Any], decoder: Decoder, weights: Collection[str]
) -> dict[str, Any] | None:
    """The settings of DQN's heads. None for a policy of another algorithm."""
    if re.search(_WITH_LOGITS, policy_class):
        return None  # It may still have unused heads, from a `DQNTorchModel`.
    # Before Ray 1.5 the policy's class was not saved.
    is_greedy = fields(config.get("exploration_config")).get("type") == "EpsilonGreedy"
    is_simple = is_greedy and "target_network_update_freq" in config and "hiddens" not in config
    has_heads = any(key.startswith("value_module.") for key in weights)
    heads = {key: decoder.plain(config[key]) for key in HEAD_SETTINGS if key in config}
    if not (re.search(_WITH_Q_HEADS, policy_class) or has_heads):
        if "SimpleQ" in policy_class or (is_simple and not policy_class):
            heads = {"hiddens": [], "dueling": False}
        elif not heads.keys() & {"hiddens", "dueling"}:
            return None
    if any(".LayerNorm_A_" in key for key in weights):
        heads["layer_norm"] = True
    return heads


def sac_model(
    config: Mapping[Any, Any], given: Mapping[str, Any], decoder: Decoder, weights: Collection[str]
) -> dict[str, Any]:
    """What SAC adds to a model config. Its networks in `given` are the user's, and win."""
    added = {}
    for key, stored in networks_in(config).items():
        if isinstance(custom := stored.get("custom_model"), Opaque):
            stored = {**stored, "custom_model": class_name(custom)}
        added[key] = _decoded(stored, given.get(key) or {}, decoder, key)
    heads = {key: decoder.plain(value) for key, value in heads_in(config).items()}
    return added | {SAC_HEADS: heads | {"twin_q": any("twin_q" in key for key in weights)}}


def class_name(cls: Opaque) -> str:
    names = [x for x in cls.args or () if isinstance(x, str)]  # One made at run time.
    return (names[0] if names else cls.short_name).replace(".", "_")


def _decoded(
    stored: Mapping[Any, Any], given: Mapping[str, Any], decoder: Decoder, place: str
) -> dict[str, Any]:
    result = dict(given)
    for key, value in stored.items():
        inner = f"{place}[{decoder.plain(key)!r}]"
        if key in _OPTIONS and isinstance(value, dict) and place == "model":
            result[key] = _decoded(value, given.get(key) or {}, decoder, inner)
            continue
        try:
            decoded = decoder.plain(value)
            if inner != "model['custom_model']" and _names_code({key: decoded}):
                raise NotConvertible("the import path of a nested model")
        except NotConvertible as what:
            if key not in given:
                raise CheckpointError(
                    f"{inner} is {what}, and no code is taken from a checkpoint. Give that key in "
                    "--model-config FILE: a plain value, or null to leave it to the class."
                ) from None
            if given[key] is None:
                del result[key]
        else:
            result.setdefault(key, decoded)
    return result


def _names_code(value: object) -> bool:
    """`get_model_v2` would import and call such a name."""
    if isinstance(value, dict):
        name = value.get("custom_model")
        return (isinstance(name, str) and "." in name) or any(map(_names_code, value.values()))
    return isinstance(value, (list, tuple)) and any(map(_names_code, value))


def env_settings(config: Mapping[Any, Any], decoder: Decoder, before_1_5: bool) -> dict[str, Any]:
    """A config that was saved beside the checkpoint lacks the defaults of its day."""
    limit = decoder.plain(config.get("clip_rewards"))
    defaults = old_defaults(ANY, "1.4") if before_1_5 else vars(Converted())
    scaling = {k: bool(config.get(k, defaults[k])) for k in ACTION_SETTINGS}
    is_plain = limit is None or isinstance(limit, bool)
    return scaling | {"clip_rewards": limit if is_plain else float(limit)}
