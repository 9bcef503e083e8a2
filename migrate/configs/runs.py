"""The env and the model config that a project's own configs give each model class."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.configs.analysis import Analysis
from migrate.configs.files.read import DataFile, child, pairs, plain
from migrate.configs.groups import ConfigGroup
from migrate.configs.q_heads import Q_SETTINGS, first_choice, q_heads_in
from migrate.configs.trace.data import latest, likeliest, plain_data, plain_dict
from migrate.configs.trace.record import Sink
from migrate.configs.trace.values import (
    Constant,
    External,
    Items,
    Kind,
    Table,
    TracedClass,
    TracedFunction,
    Values,
    join,
    only,
)
from migrate.models.analysis.models import is_dqn_model
from migrate.source.classes import Class
from migrate.source.collect import grouped
from migrate.source.file import Source
from rlmodule_rnn._old_stack.sac import NETWORKS, SAC_HEADS, SAC_SETTINGS, heads_in, networks_in
from rlmodule_rnn._old_stack.switches import MODEL_SWITCHES, from_old_model, with_switches_of
from rlmodule_rnn.algorithms import ANY, Q_LEARNING, TRAIN_PORTS, record_named

#: Beside `env` and `model`, the settings that decide what a model is given.
_OF_SAC = (*SAC_SETTINGS, *NETWORKS, *NETWORKS.values())
_SETTINGS = {"observation_filter": str, "normalize_actions": bool, "clip_actions": bool}


@dataclass
class Run:
    """One use of a class, as far as it can be read without running anything."""

    path: Path
    line: int
    model_config: dict[str, Any]
    settings: dict[str, Any]
    #: A gymnasium id, or the file and name of a class or function.
    env: str | tuple[Source, str] | None = None
    env_config: dict[str, Any] = field(default_factory=dict)
    #: The name that the config has for it, if it is one given to `register_env`.
    registered_as: str | None = None
    #: The keys whose values are known only at run time.
    unknown: list[str] = field(default_factory=list)
    algorithm: str = ANY
    #: Under DQN, the settings of its heads.
    q_heads: dict[str, Any] | None = None


def find_runs(
    analysis: Analysis, data_files: Sequence[DataFile]
) -> dict[ast.ClassDef | None, list[Run]]:
    """The runs of each class, and under None of RLlib's own model. The best known are first."""
    found = [pair for group in analysis.groups for pair in _in_code(analysis, group)]
    found += [pair for file in data_files for pair in _in_file(analysis, file)]
    found.sort(
        key=lambda pair: (pair[1].env is None, len(pair[1].unknown), -len(pair[1].model_config))
    )
    return grouped((cls.node if cls else None, run) for cls, run in found)


def algorithms_of(cls: Class, runs: Mapping[ast.ClassDef | None, list[Run]]) -> set[str]:
    """Those that it is known to be trained by. One that no config names may be a network of SAC."""
    hierarchy = [cls, *cls.descendants()]
    uses = [run for member in hierarchy for run in runs.get(member.node, ())]
    if found := {"DQN" if run.q_heads is not None else run.algorithm for run in uses} - {ANY}:
        return found
    if any(map(is_dqn_model, hierarchy)):
        return {"DQN"}
    is_sac = any(name.endswith(".SACTorchModel") for name in cls.externals)
    others = (run.algorithm for own in runs.values() for run in own)
    return {"SAC"} if is_sac or (not uses and "SAC" in others) else set()


def _in_code(analysis: Analysis, group: ConfigGroup) -> Iterator[tuple[TracedClass | None, Run]]:
    for sink in group.sinks or group.exits:
        for config in sink.configs:
            for chosen, models in _models_of(config):
                for cls in _classes(analysis, chosen, group.algorithms):
                    for algorithm in _algorithms(group, config):
                        yield cls, _run(analysis, algorithm, sink, config, models)


def _algorithms(group: ConfigGroup, config: Table) -> list[str]:
    """The likeliest, and DQN where a script that takes any algorithm has settings for it."""
    found = (config.algorithms - {ANY}) or group.algorithms
    others = found - Q_LEARNING
    may_be_dqn = others != found or config.known("dueling") or config.known("double_q")
    return [*sorted(others - {ANY} if may_be_dqn else others)[:1], *["DQN"] * bool(may_be_dqn)]


def _classes(
    analysis: Analysis, chosen: Values, algorithms: Set[str]
) -> Sequence[TracedClass | None]:
    is_built_in = all(
        (isinstance(value, Constant) and not value.value)
        or (isinstance(value, External) and value.name.endswith(".BuiltInModel"))
        for value in chosen
    )
    if is_built_in:
        return [None] if algorithms & {ANY, *TRAIN_PORTS} else []
    return analysis.classes.named_by(chosen).classes


def _models_of(config: Table) -> Iterator[tuple[Values, list[Table]]]:
    """What names each class, and the dicts of its model config, later ones winning."""
    specs = only(Table, config.known("rl_module_spec"))
    for spec in specs:
        specs += (
            s
            for t in only(Table, spec.known("rl_module_specs"))
            for s in only(Table, t.all_values())
        )
        if spec.known("module_class"):
            yield spec.known("module_class"), only(Table, spec.known("model_config"))[:1]
    if specs or config.known("model_config"):
        return
    shared = _tables(config, "model")
    if all(model.kind is Kind.DICT for model in shared) or any(m.writes for m in shared):
        yield join(*(model.known("custom_model") for model in shared)), shared
    for holder in (config, *only(Table, config.known("multiagent"))):
        for policies in only(Table, holder.known("policies")):
            for policy in only(Items, policies.all_values()):
                given = only(Table, policy.slots[3]) if len(policy.slots) == 4 else []
                own = [model for one in given[:1] for model in _tables(one, "model")]
                chosen = join(*(model.known("custom_model") for model in own))
                chosen = chosen or join(*(model.known("custom_model") for model in shared))
                yield chosen, [*shared, *own]


def _tables(config: Table, key: str) -> list[Table]:
    """A builder merges each dict that it gets into those before."""
    implied = [table.implied[key] for table in config.lineage() if key in table.implied]
    return implied + [
        table for write in config.written(key) for table in only(Table, write.values)[:1]
    ]


def _run(analysis: Analysis, algorithm: str, sink: Sink, config: Table, models: list[Table]) -> Run:
    run = Run(sink.source.path, sink.place.lineno, {}, {})
    for model in models:
        run.model_config |= plain_dict(model, "", run.unknown, 0)
    if not only(Table, config.known("rl_module_spec")):
        run.model_config = from_old_model(run.model_config)
    for table in _tables(config, "env_config"):
        run.env_config |= plain_dict(table, "env_config.", run.unknown, 0)
    keys = (*_SETTINGS, *MODEL_SWITCHES, "vf_share_layers", *Q_SETTINGS, *_OF_SAC)
    given = {key: plain_data(latest(config, key)) for key in keys}
    _complete(run, given, algorithm)
    _set_env(analysis, run, sink.env or latest(config, "env"))
    return run


def _in_file(analysis: Analysis, file: DataFile) -> Iterator[tuple[TracedClass | None, Run]]:
    for config in file.configs:
        given = {key: plain(value) for key, (_, value) in pairs(config.node).items()}
        env = given.get("env") or plain(child(config.experiment, "env"))
        items = pairs(child(config.node, "model")).items()
        model = {key: plain(value) for key, (_, value) in items}
        for cls in _classes(analysis, (Constant(model.get("custom_model")),), config.algorithms):
            run = Run(file.path, file.line_of(config.node), {}, {})
            run.unknown = [key for key, value in model.items() if value is ...]
            run.model_config = from_old_model(
                {k: first_choice(v) for k, v in model.items() if v is not ...}
            )
            if isinstance(given.get("env_config"), dict):
                run.env_config = first_choice(given["env_config"])
            _complete(run, given, config.algorithm or ANY)
            _set_env(analysis, run, (Constant(first_choice(env)),))
            yield cls, run


def _complete(run: Run, given: dict[str, Any], algorithm: str) -> None:
    run.settings = {k: given[k] for k, kind in _SETTINGS.items() if isinstance(given.get(k), kind)}
    run.algorithm = algorithm
    run.q_heads = q_heads_in(given, None if algorithm == ANY else algorithm)
    run.model_config.pop("custom_model", None)
    run.model_config = with_switches_of(given, run.model_config, algorithm)
    if algorithm == "SAC":
        run.model_config |= first_choice(networks_in(given) | {SAC_HEADS: heads_in(given)})
    if isinstance(given.get("vf_share_layers"), bool):
        run.model_config["vf_share_layers"] = given["vf_share_layers"]
    elif record_named(algorithm).old_shares_layers is False:
        run.model_config.setdefault("vf_share_layers", False)


def env_of(sink: Sink) -> Values:
    return sink.env or join(*(latest(config, "env") for config in sink.configs))


def env_maker(analysis: Analysis, values: Values) -> Any:
    """The class behind a registered name where that is plain to see, or else its creator."""
    env = likeliest(values)
    if isinstance(env, Constant) and isinstance(env.value, str):
        env = next(iter(analysis.trace.envs.get(env.value, (env,))), None)
    made = analysis.trace.made_by.get(env.node) if isinstance(env, TracedFunction) else None
    return made[0] if made else env


def _set_env(analysis: Analysis, run: Run, values: Values) -> None:
    env = likeliest(values)
    if isinstance(env, Constant) and isinstance(env.value, str):
        run.env = None if env.value in analysis.trace.envs else env.value
        run.registered_as = run.registered_as if run.env else env.value
        env = next(iter(analysis.trace.envs.get(env.value, ())), None)
    if isinstance(env, (TracedClass, TracedFunction)) and env.node in env.source.tree.body:
        run.env = env.source, getattr(env.node, "name", "")
    elif isinstance(env, TracedFunction) and (made := analysis.trace.made_by.get(env.node)):
        run.env_config = run.env_config if made[1] else {}
        _set_env(analysis, run, made[:1])
