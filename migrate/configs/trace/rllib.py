"""What Ray's own functions, classes and methods do with a config."""

from __future__ import annotations

import ast
from typing import Any

from migrate.configs.trace.calls import Calls
from migrate.configs.trace.record import Arguments, Call, Sink
from migrate.configs.trace.statements import Place
from migrate.configs.trace.values import (
    Constant,
    External,
    Form,
    Instance,
    Items,
    Kind,
    Result,
    Search,
    Table,
    TracedClass,
    TracedFunction,
    Values,
    choices,
    elements,
    external_bases,
    join,
    only,
    strings,
    unknown,
)
from migrate.source.scopes import dotted, last_part
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn.algorithms import ANY, algorithm_named

#: Stands for whichever class `get_trainable_cls` returns for a name that is not known.
_SOME_ALGORITHM = External("ray.rllib.algorithms.Algorithm")
HOMES = ("ray.rllib.", "rlmodule_rnn.upgrade.")
_BASES = {"Algorithm", "Trainer", "AlgorithmConfig", "TrainerConfig"}
_POLICY_FIELDS = ("policy_class", "observation_space", "action_space", "config")
_SEARCHES = set(
    "lograndint loguniform qlograndint qloguniform qrandint qrandn quniform randint randn "
    "sample_from uniform".split()
)
#: Tune's entry points: the keyword of the trainable with its position, and that of the config.
_TUNE = {
    "run": ("run_or_experiment", 0, "config"),
    "Tuner": ("trainable", 0, "param_space"),
    "Experiment": ("run", 1, "config"),
}


def ray_class(value: Any) -> tuple[str, bool] | None:
    """For an algorithm or config class, its own or inherited: the algorithm, and if a config."""
    for base in external_bases(value):
        name = last_part(base)
        if base.startswith(HOMES) and name[:1].isupper():
            if algorithm := ANY if name in _BASES else algorithm_named(name):
                return algorithm, name.endswith("Config")
    return None


class Rllib(Calls):
    def algorithms_of(self, values: Values) -> frozenset[str]:
        """Empty if none of `values` can be an algorithm of RLlib's."""
        found: set[str] = set()
        for value in choices(values):
            if isinstance(value, Constant) and isinstance(value.value, str):
                registered = self.trace.trainables.get(value.value)
                if registered and not only(Constant, registered):
                    found |= self.algorithms_of(registered)
                else:
                    found.add(algorithm_named(value.value) or ANY)
            elif (cls := ray_class(value)) and not cls[1]:
                found.add(cls[0])
            elif isinstance(value, Table) or _is_from_another_package(value):
                found.add(ANY)
        return frozenset(found)

    def new_config(
        self, algorithms: frozenset[str], call: Call | None, cls: TracedClass | None = None
    ) -> Table:
        table = Table(Kind.CONFIG, branches=self.branches, algorithms=algorithms, cls=cls)
        table.has_defaults = True
        self.trace.configs.append(table)
        # RLlib itself builds on what `get_default_config` returns.
        if call and getattr(call.frame.function, "name", "") != "get_default_config":
            self.trace.constructions.append((call, table))
        return table

    def new_algorithm(self, configs: Values, cls: TracedClass | None = None) -> Table:
        """Its `config` is a copy that RLlib has read, and so has the new names only."""
        algorithm = Table(Kind.ALGORITHM, cls=cls)
        algorithm.implied["config"] = Table(Kind.CONFIG, has_defaults=True, finished_by="RLlib")
        self.trace.built_from[algorithm] = only(Table, configs)
        return algorithm

    def add_sink(self, call: Call, node: ast.expr | None, configs: Values, **details: Any) -> None:
        self.order += 1
        tables = only(Table, configs)
        if node is None and not call.spread:
            tables = [Table(Kind.DICT)]
        elif node is None:
            tables = only(Table, join(*(t.get("config") for t in only(Table, call.spread))))
        sink = Sink(call.source, call.node, node, tables, **details)
        sink.branches, sink.order = self.branches, self.order
        self.trace.sinks.append(sink)

    def build(self, algorithm: str, call: Call, cls: TracedClass | None = None) -> Table:
        configs = call.values("config", 0)
        self.add_sink(
            call,
            call.argument("config", 0),
            configs,
            algorithms=frozenset({algorithm}),
            algorithm_node=call.node.func,
            env=call.values("env", 1),
        )
        return self.new_algorithm(configs, cls)

    def make(self, cls: TracedClass, call: Call | None) -> Any:
        algorithm, is_config = ray_class(cls) or ("", False)
        if is_config:
            return self.new_config(frozenset({algorithm}), call, cls)
        if not algorithm:
            return Instance(cls)
        if call is None:
            return self.new_algorithm((), cls)
        self.trace.calls.append(call)
        return self.build(algorithm, call, cls)

    def call_ray(self, call: Call) -> Values:
        name, first = last_part(call.name), call.values("", 0)
        self.trace.calls.append(call)
        stops = call.values("stop") or join(*(t.known("stop") for t in only(Table, call.spread)))
        for function in only(TracedFunction, stops):
            self.inline(function, Arguments([unknown(), (Result(guessed=True),)], {}, ()))
        if cls := ray_class(External(call.name)):
            algorithm, is_config = cls
            if is_config:
                return (self.new_config(frozenset({algorithm}), call),)
            return (self.build(algorithm, call),)
        if name == "upgrade_run":
            given = _passed(call, "run_or_experiment", 0)
            config = self.upgraded(only(Table, _passed(call, "config")))
            if algorithms := self.algorithms_of(given):
                node = call.argument("config") or call.node
                self.add_sink(call, node, (config,), algorithms=algorithms)
            return unknown()
        if name == "old_config":
            for config in only(Table, first):
                config.takes_old_names = True
            return first
        if name == "upgrade_algorithm":
            others = tuple(
                value
                for value in first
                if isinstance(value, (TracedClass, TracedFunction, External))
            )
            return others or self.classes_named(first)
        if call.name.startswith("rlmodule_rnn.") and name.startswith(("configure", "upgrade_")):
            return self.finish(name, call)
        if call.name.startswith("ray.tune."):
            return self.call_tune(name, call)
        if name == "register_custom_model":
            self.trace.registrations.append(call)
        elif name == "PolicySpec":
            fields = list(enumerate(_POLICY_FIELDS))
            slots = [call.values(field, at) or (Constant(None),) for at, field in fields]
            return (Items(slots, call.source, [call.argument(field, at) for at, field in fields]),)
        elif name.endswith("RLModuleSpec"):
            spec = self.fill(Table(Kind.SPEC), call)
            if first:
                place = Place(call.source, Form.OTHER_WRITE, call.node, call.node.args[0])
                self.add_entry(spec, "module_class", None, place, first)
            self.trace.specs.append(spec)
            return (spec,)
        elif name in ("get_agent_class", "get_trainer_class", "get_algorithm_class"):
            return self.classes_named(first)
        elif name in ("make_multi_callbacks", "MultiCallbacks"):
            return first
        return unknown()

    def upgraded(self, configs: list[Table]) -> Table:
        config = self.copy_of(configs, Kind.CONFIG)
        config.finished_by = "upgrade_config"
        return config

    def finish(self, name: str, call: Call) -> Values:
        given = only(Table, call.values("experiments" if "experiments" in name else "config", 0))
        finished = self.copy_of(given, Kind.DICT if "experiments" in name else Kind.CONFIG)
        finished.finished_by = name
        finished.algorithms |= self.algorithms_of(call.values("algorithm", 1))
        if "experiments" not in name:
            self.trace.configs.append(finished)
        return (finished,)

    def classes_named(self, names: Values) -> Values:
        registered = join(*(self.trace.trainables.get(name, ()) for name in strings(names)))
        return registered or tuple(
            _SOME_ALGORITHM if name == ANY else External(f"ray.rllib.algorithms.{name}")
            for name in sorted(self.algorithms_of(names) or {ANY})
        )

    def call_tune(self, name: str, call: Call) -> Values:
        first = call.values("", 0)
        self.follow_functions(name, call)
        if name in _TUNE:
            self.start_trials(call, *_TUNE[name])
            if name == "Experiment":
                return (External(call.name),)
        elif name == "run_experiments":
            self.start_experiments(call)
        elif name in ("grid_search", "choice"):
            return (Search(elements(join(call.all_values()))),)
        elif name in _SEARCHES:
            return (Search(unknown()),)
        elif name in ("function", "with_parameters", "with_resources"):
            return first or call.values("trainable")
        elif name == "get_trainable_cls":
            return self.classes_named(first)
        elif name in ("register_env", "register_trainable"):
            registry = self.trace.envs if name == "register_env" else self.trace.trainables
            made = join(*call.positional[1:], call.values("env_creator"), call.values("trainable"))
            for key in strings(call.values("name", 0)):
                registry[key] = join(registry.get(key, ()), made)
            for creator in only(TracedFunction, made):
                self.note_what_it_makes(creator)
        return unknown()

    def follow_functions(self, name: str, call: Call) -> None:
        """Those that Tune calls with a trial's config."""
        samplers = call.values("func", 0) if name == "sample_from" else ()
        for function in only(TracedFunction, join(call.values("custom_explore_fn"), samplers)):
            trial = Table(Kind.DICT)
            self.trace.trial_configs.append(trial)
            spec = Table(Kind.DICT, implied={"config": trial})
            self.inline(function, Arguments([(spec, trial) if samplers else (trial,)], {}, ()))

    def note_what_it_makes(self, creator: TracedFunction) -> None:
        if isinstance(made := creator.last_value, ast.Call) and dotted(made.func):
            given = [*made.args, *(keyword.value for keyword in made.keywords)]
            parameters = [(argument.arg,) for argument in creator.node.args.args[:1]]
            if not given or [dotted(argument) for argument in given] == parameters:
                for cls in only(TracedClass, self.evaluate(made.func, creator.frame))[:1]:
                    self.trace.made_by[creator.node] = cls, bool(given)

    def start_trials(self, call: Call, keyword: str, position: int, config: str) -> None:
        trainables, configs = call.values(keyword, position), call.values(config)
        if algorithms := self.algorithms_of(trainables):
            self.add_sink(
                call,
                call.argument(config),
                configs,
                algorithms=algorithms,
                algorithm_node=call.argument(keyword, position),
                needs_dict=position == 1,
            )
        self.trace.tunes_functions |= not algorithms
        for function in only(TracedFunction, trainables):
            trial = self.copy_of(only(Table, configs), Kind.DICT)
            self.inline(function, Arguments([(trial,)], {}, ()))

    def start_experiments(self, call: Call) -> None:
        given = call.values("experiments", 0)
        if not only(Table, given):
            return  # Each `Experiment` has been handed its config.
        experiments = only(Table, join(*(table.all_values() for table in only(Table, given))))
        algorithms = self.algorithms_of(join(*(one.get("run") for one in experiments)))
        configs = only(Table, join(*(one.get("config") for one in experiments)))
        if all(table.finished_by for table in only(Table, given)):
            configs = [self.upgraded([config]) for config in configs]
        self.add_sink(
            call,
            call.argument("experiments", 0),
            tuple(configs),
            algorithms=algorithms or frozenset({ANY}),
            experiments=experiments,
            env=join(*(one.known("env") for one in experiments)),
        )

    def call_ray_method(self, receiver: Any, call: Call) -> Values | None:
        """None if it is no method of Ray's."""
        name = call.name
        if isinstance(receiver, (External, TracedClass)):
            return self.call_class_method(receiver, call)
        if not isinstance(receiver, Table) or receiver.kind in (Kind.DICT, Kind.SPEC):
            return None
        if receiver.kind is Kind.CONFIG or _is_builder_call(call):
            if (found := self.call_config_method(receiver, call)) is not None:
                return found
        if receiver.cls and receiver.cls.member(name):
            return None
        self.trace.method_calls.append(call)
        if name in ("train", "step", "evaluate") and not call.positional:
            return (Result(evaluated=name == "evaluate", guessed=receiver.kind is Kind.UNKNOWN),)
        if name in ("dataframe", "get_dataframe"):
            return (Result(flat=True, guessed=True),)
        if name in ("save", "save_to_path", "save_checkpoint"):
            return (External("saved"),)
        if name == "get_config" and receiver.kind is Kind.ALGORITHM:
            return receiver.get("config")
        return None

    def call_class_method(self, receiver: External | TracedClass, call: Call) -> Values | None:
        algorithm, is_config = ray_class(receiver) or ("", False)
        if not algorithm or (isinstance(receiver, TracedClass) and receiver.member(call.name)):
            return None
        self.trace.method_calls.append(call)
        if call.name in ("get_default_config", "from_dict"):
            config = self.new_config(frozenset({algorithm}), call)
            return (config.take(only(Table, join(call.all_values()))),)
        if call.name == "overrides" and is_config:
            return (self.fill(Table(Kind.DICT), call),)
        if call.name == "from_checkpoint":
            return (self.new_algorithm(()),)
        return (receiver,) if call.name == "with_updates" else unknown()

    def call_config_method(self, config: Table, call: Call) -> Values | None:
        if call.name in known.BUILDER_METHODS:
            if config.kind is Kind.UNKNOWN and config not in self.trace.configs:
                self.trace.configs.append(config)
            self.set_by_builder(config, call)
            return (config,)
        if call.name == "from_dict":
            made = self.new_config(config.algorithms, None)
            self.trace.constructions += [
                (c, made) for c, t in self.trace.constructions if t is config
            ]
            return (made.take(only(Table, join(call.all_values()))),)
        if call.name == "update_from_dict":
            return (config.take(only(Table, join(call.all_values()))),)
        if call.name in ("build", "build_algo"):
            assert isinstance(call.node.func, ast.Attribute)
            self.trace.method_calls.append(call)
            algorithms = config.algorithms or frozenset({ANY})
            env = call.values("env", 0)
            self.add_sink(call, call.node.func.value, (config,), algorithms=algorithms, env=env)
            return (self.new_algorithm((config,)),)
        return None

    def set_by_builder(self, config: Table, call: Call) -> None:
        self.trace.builder_calls.append((call, config))
        config.take(only(Table, call.spread))
        names = known.BUILDER_METHODS[call.name]
        for key, node, values in zip(names, call.node.args, call.positional, strict=False):
            place = Place(call.source, Form.BUILDER, call.node, node)
            self.add_entry(config, key, None, place, values)
        keys = {name: name.rstrip("_") for name in call.keywords} | {"callbacks_class": "callbacks"}
        self.add_keywords(config, call, Form.BUILDER, keys)


def _passed(call: Call, keyword: str, position: int | None = None) -> Values:
    spread = only(Table, call.spread)
    return call.values(keyword, position) or join(*(table.get(keyword) for table in spread))


def _is_from_another_package(value: object) -> bool:
    return any("." in name and not name.startswith("ray.") for name in external_bases(value))


def _is_builder_call(call: Call) -> bool:
    """On an object that is not known, only a call that nothing but a config would get."""
    entries = (entry for table in only(Table, call.receiver) for entry in table.entries)
    if call.name == "build" or call.name in known.BUILDER_METHODS:
        if any(entry.form is Form.BUILDER for entry in entries):
            return True
    if call.name == "framework" and "torch" in strings(call.values("", 0)):
        return True
    has_settings = call.name in known.BUILDER_METHODS and not known.KNOWN.isdisjoint(call.keywords)
    return has_settings or call.name in ("build_algo", "update_from_dict")
