"""Reads the policies of an old checkpoint, and refuses those that cannot be converted."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from rlmodule_rnn._util.statistics import Moments
from rlmodule_rnn.checkpoints import settings
from rlmodule_rnn.checkpoints.converted import Converted
from rlmodule_rnn.checkpoints.files import MAX_SIZE, CheckpointError, Files, Stored, blaming, shown
from rlmodule_rnn.checkpoints.pickles import Damaged, Opaque
from rlmodule_rnn.checkpoints.values import Decoder, NotConvertible, fields

if TYPE_CHECKING:
    from torch.nn import Module

_SPEC = ("policy_class", "observation_space", "action_space", "config")
_OPTIMIZER = "_optimizer_variables"
#: Policies whose model is not one network from observations to action logits.
_OTHER_HEADS = re.compile("DDPG|TD3|RNNSAC|CQL|QMix|Dreamer|SlateQ|CRR")
#: The agent connectors that RLlib itself adds.
_STOCK = ("ObsPreprocessor", "ClipReward", "MeanStd", "ConcurrentMeanStd", "StateBuffer", "ViewReq")
_LATE = (
    "Ray 2's rollouts gave this model its earlier actions and rewards one step late. It now gets "
    "them on time, as its training batches did, so its logits differ from those rollouts."
)
_RESCALED = (
    "R2D2 learned rescaled Q values (`use_h_function`), and DQN does not. The policy acts as it "
    "did; resumed training will first relearn their scale."
)

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class OldPolicy:
    weights: Arrays
    #: None before Ray 1.5, which did not save them.
    spaces: tuple[Space, Space] | None
    model_config: dict[str, Any]
    #: Its settings, counters and filter. The optimizer's state needs the module's names.
    rest: Converted
    #: What the optimizer kept for each of its parameters, in their order.
    optimizer: list[Arrays]
    #: The file beside the checkpoint that gave the config, if one did.
    config_file: Path | None
    #: What the user must still do.
    problems: list[str]
    notes: list[str]

    def rest_for(self, module: Module) -> Converted:
        return replace(self.rest, optimizer=self._optimizer_by_name(module))

    def _optimizer_by_name(self, module: Module) -> dict[str, Arrays]:
        """Its positions follow the old weights, less buffers and repeats of shared layers."""
        own = module.state_dict(keep_vars=True)
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        ordered = list(dict.fromkeys(names[i] for k in self.weights if (i := id(own[k])) in names))
        if hasattr(module, "q_variables"):  # The order of SAC's optimizers.
            sac: Any = module
            ordered = [
                names[id(p)] for p in (*sac.policy_variables(), *sac.q_variables(), sac.log_alpha)
            ]
        if len(ordered) != len(self.optimizer):
            return {}
        by_name = {name: kept for name, kept in zip(ordered, self.optimizer, strict=True) if kept}
        fits = all(
            np.shape(value) in ((), tuple(own[name].shape))
            for name, kept in by_name.items()
            for value in kept.values()
        )
        return by_name if fits else {}


@dataclass(frozen=True)
class OldCheckpoint:
    policies: dict[str, OldPolicy]
    #: Those without weights, such as a scripted opponent.
    skipped: list[str] = field(default_factory=list)
    #: In bytes.
    size: int = 0


def read_checkpoint(
    path: Path,
    given: Mapping[str, Any] | None = None,
    only: Collection[str] = (),
    max_size: float = MAX_SIZE,
    with_models: bool = True,
) -> OldCheckpoint:
    """`given` is what `--model-config` says, and overrides the checkpoint's config.

    For modules that are built already, `with_models=False` leaves out all of each model's config
    but its Q heads.
    """
    files, policies, skipped = Files(max_size), {}, []
    for name, stored in files.policies(path, list(only)).items():
        with blaming(stored.file):
            try:
                policy = _policy(stored, given or {}, with_models)
            except NotConvertible as what:
                raise CheckpointError(
                    f"The policy {name!r} in {shown(stored.file)} has {what}, which cannot be "
                    "converted. Unless the file is damaged, leave this policy out with --policy."
                ) from None
            except CheckpointError as error:
                raise CheckpointError(f"Policy {name!r} in {shown(stored.file)}: {error}") from None
        if policy is None:
            skipped.append(name)
        elif not re.fullmatch(r"[^/\\\0]{1,200}", name) or name in (".", ".."):
            raise CheckpointError(f"The policy id {name[:200]!r} cannot be the name of a folder.")
        else:
            policies[name] = policy
    if not policies:
        raise CheckpointError(f"{shown(path)} has no policy with weights. Use another checkpoint.")
    return OldCheckpoint(policies, skipped, files.size)


def _spec_of(spec: object) -> dict[str, Any]:
    parts = spec.args if isinstance(spec, Opaque) and spec.args else spec
    return (
        dict(zip(_SPEC, parts, strict=False)) if isinstance(parts, (list, tuple)) else fields(spec)
    )


def _policy(stored: Stored, given: Mapping[str, Any], with_model: bool) -> OldPolicy | None:
    decoder, spec, state = stored.decoder, _spec_of(stored.spec), fields(stored.state)
    config = settings.overlaid(stored.config, fields(spec.get("config")))
    config |= {key: value for key, value in given.items() if key != "model_config"}
    is_single_file = stored.file.stem != "policy_state"
    # Before Ray 1.5 the state was the weights themselves.
    before_1_5 = is_single_file and "weights" not in state
    saved = stored.state if before_1_5 else state["weights"]
    cls = spec.get("policy_class")
    kind = settings.class_name(cls) if isinstance(cls, Opaque) else str(cls or "")
    _refuse_other_kinds(kind, config, saved)
    weights = _weights({k: v for k, v in fields(saved).items() if k != _OPTIMIZER}, decoder)
    if not weights:
        return None
    if not is_single_file and not spec.get("config"):
        raise Damaged("it has weights, but no config")
    if with_model and is_single_file and not stored.config_file and "model_config" not in given:
        raise CheckpointError(
            "Ray 1 kept the config in params.pkl or params.json, one folder above the checkpoint, "
            "and they are not there. Put one back, or give the config with --model-config FILE "
            "(a file holding {} stands for RLlib's defaults)."
        )
    has_spaces = all(spec.get(key) is not None for key in _SPEC[1:3])
    is_sac, saved_optimizers = (
        {"log_alpha", "target_entropy"} <= weights.keys(),
        state.get(_OPTIMIZER) or [],
    )
    # The new SAC has the same optimizers as the old one.
    each = [
        _optimizer(x, decoder)
        for x in ([[x] for x in saved_optimizers] if is_sac else [saved_optimizers])
    ]
    optimizer = [kept for own, _ in each for kept in own]
    problems = list(dict.fromkeys(problem for _, own in each for problem in own))
    connectors = _connectors(state)
    if own := [name for name in connectors if not name.startswith(_STOCK)]:
        problems.append(
            f"The policy had the connector {own[0][:100]}, which is not carried over. Do its work "
            "in an env wrapper."
        )
    model = {}
    if with_model:
        model = settings.model_config(config, given.get("model_config", {}), decoder, weights)
    heads = [settings.q_heads(kind, config, decoder, weights), model.pop("q_heads", None)]
    if heads != [None, None]:
        model["q_heads"] = (heads[0] or {}) | (heads[1] or {})
    if with_model and is_sac:
        model |= settings.sac_model(config, model, decoder, weights)
    windows = [model.get(f"attention_use_n_prev_{key}") or 0 for key in ("actions", "rewards")]
    was_late = model.get("use_attention") and max(windows) > 1 and not is_single_file
    is_rescaled = config.get("use_h_function", "R2D2" in kind) is True
    spaces = (decoder.space(spec[_SPEC[1]]), decoder.space(spec[_SPEC[2]])) if has_spaces else None
    kl_coeff = state.get("current_kl_coeff")
    rest = Converted(
        **settings.env_settings(config, decoder, before_1_5),
        clipped_in_rollouts="ClipRewardAgentConnector" in connectors,
        iteration=int(decoder.number(stored.iteration or 0)),
        env_steps=int(decoder.number(stored.env_steps or state.get("global_timestep") or 0)),
        kl_coeff=None if kl_coeff is None else float(decoder.number(kl_coeff)),
        statistics=_statistics(stored.filter, connectors, config, decoder),
    )
    config_file = None if stored.config_file == stored.file else stored.config_file
    notes = [_LATE] * bool(was_late) + [_RESCALED] * is_rescaled
    return OldPolicy(weights, spaces, model, rest, optimizer, config_file, problems, notes)


def _refuse_other_kinds(name: str, config: Mapping[Any, Any], weights: object) -> None:
    framework, keys = config.get("framework"), [k for k in fields(weights) if isinstance(k, str)]
    is_list = isinstance(weights, list) and len(weights) > 0  # As eager TensorFlow saved them.
    if (
        re.search(r"TF\d?Policy|Tf\d?Policy", name)
        or is_list
        or (keys and framework in ("tf", "tf2", "tfe"))
        or any(key.endswith("/kernel") for key in keys)
    ):
        raise CheckpointError(
            "it is a TensorFlow policy, and the new stack runs only torch. Keep it on your old "
            "Ray, or train a torch policy on its recorded actions."
        )
    if keys and (
        config.get("_enable_rl_module_api") is True or config.get("_enable_new_api_stack") is True
    ):
        raise CheckpointError(
            "it was trained with an early form of the RLModule API, as PPO was by default in Ray "
            "2.6 and 2.7, and not with a ModelV2. Only ModelV2 policies can be converted."
        )
    heads = ("q_model.", "policy_model.")
    if (found := _OTHER_HEADS.search(name)) or (
        not name and any(k.startswith(heads) for k in keys)
    ):
        raise CheckpointError(
            f"it is a policy of {found[0] if found else 'DDPG'}, whose heads a port does not have. "
            "Policies of PPO, APPO, IMPALA, DQN, SAC and their kin can be converted. In its "
            "place, train `rlmodule_rnn.recurrent_sac_spec` anew."
        )


def _weights(saved: Mapping[Any, Any], decoder: Decoder) -> Arrays:
    weights = {}
    for key, value in saved.items():
        if not isinstance(key, str) or isinstance(value, str):
            raise Damaged("its weights are not arrays with names")
        weights[key] = decoder.array(value)
        if np.isnan(weights[key]).any():
            raise CheckpointError(
                f"the weight {key[:200]} holds NaN: training had diverged, or the file is damaged. "
                "Use an earlier checkpoint."
            )
    return weights


def _optimizer(saved: Any, decoder: Decoder) -> tuple[list[Arrays], list[str]]:
    fresh = "so training will resume with a fresh one. Expect a dip, or lower `lr` at first."
    if len(saved) > 1:
        return [], [f"The policy had {len(saved)} optimizers and the new learner has one, {fresh}"]
    if not saved or not saved[0]["state"]:
        return [], []
    groups, kept = saved[0]["param_groups"], saved[0]["state"]
    if len(groups) > 1:
        return [], [f"The optimizer had groups of parameters, whose names were not saved, {fresh}"]
    try:
        result = [
            {
                str(decoder.plain(key)): decoder.array(value)
                for key, value in kept.get(position, {}).items()
                if value is not None
            }
            for position in decoder.plain(groups[0]["params"])
        ]
    except NotConvertible as what:
        return [], [f"The optimizer's state holds {what}, {fresh}"]
    if not all(np.isfinite(x).all() for own in result for x in own.values()):
        return [], [f"The optimizer's state holds NaN or infinity, {fresh}"]
    return result, []


def _connectors(state: Mapping[Any, Any]) -> dict[str, Any]:
    pipeline = fields(state.get("connector_configs")).get("agent")
    return {name: own for name, own in pipeline[1] if isinstance(name, str)} if pipeline else {}


def _statistics(
    of_worker: object, connectors: Mapping[str, Any], config: Mapping[Any, Any], decoder: Decoder
) -> Moments | None:
    """The filter is the worker's until Ray 2.2, and later one of the policy's connectors too."""
    filters = [own for name, own in connectors.items() if "MeanStd" in name]
    if isinstance(of_worker, Opaque) and of_worker.short_name != "NoFilter":
        if of_worker.short_name not in ("MeanStdFilter", "ConcurrentMeanStdFilter"):
            raise NotConvertible("an observation filter of your own")
        filters.append(of_worker)
    if not filters:
        if config.get("observation_filter", "NoFilter") != "NoFilter" and of_worker is None:
            raise CheckpointError(
                "it was trained with an observation filter, whose statistics are in the "
                "algorithm_state.pkl of the whole checkpoint. Give that checkpoint's folder."
            )
        return None
    found = max((_moments(fields(own), decoder) for own in filters), key=lambda m: m.count)
    if found.count < 2:
        raise CheckpointError(
            "its observation filter has no statistics: it was saved before training, or with "
            "`synchronize_filters=False`. Use another checkpoint."
        )
    return found


def _moments(own: Mapping[Any, Any], decoder: Decoder) -> Moments:
    if own.get("clip") or not (own["demean"] and own["destd"]):
        raise NotConvertible("an observation filter with settings of your own")
    running = own.get("running_stats", own.get("rs"))
    if isinstance(running, (list, tuple)) and len(running) == 1:
        running = running[0]

    def value(*names: str) -> Any:
        """Under the name that it had in some version."""
        for name in names:
            if name in fields(running):
                return fields(running)[name]
        raise NotConvertible("an observation filter for each part of the observation")

    mean = decoder.array(value("mean_array", "_M")).astype(np.float64)
    # `std_array` too is the sum of squared deviations.
    spread = decoder.array(value("sum_sq_diff_array", "std_array", "_S")).astype(np.float64)
    if mean.shape != spread.shape or not (
        np.isfinite([mean, spread]).all() and (spread >= 0).all()
    ):
        raise Damaged("its filter's statistics are impossible")
    return Moments(int(decoder.number(value("num_pushes", "_n"))), mean, spread)
