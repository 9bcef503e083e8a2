"""Reads a YAML or JSON file as nodes that know their place, and finds the configs in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from migrate.configs import table as known
from migrate.project.data import YamlLoader, yaml_problem
from migrate.project.source import MAX_BYTES
from migrate.project.text import Encoding, decode, line_at

#: Only RLlib has these, so one of them marks a mapping of mostly known keys as its config.
_TELLING = (known.OLD_KEYS - known.COMMON_WORDS) | known.SWITCHES | {"observation_filter"}
_MODEL_WORDS = {"custom_model", "fcnet_hiddens", "conv_filters", "use_lstm", "use_attention"}
#: With these, `num_workers` and `model` are RLlib's.
_SUPPORTING = {"env_config", "rollout_fragment_length", "clip_param", "vf_loss_coeff", "framework"}
_WORDS = {*_TELLING, *_MODEL_WORDS, *_SUPPORTING, "run", "stop", "num_workers", "num_env_runners"}
_MENTION = re.compile(rf"\b({'|'.join(sorted(_WORDS))})[\"']?\s*:")
#: Tune's records of past runs, which say what was run and not what to run.
_RECORDS = re.compile(r"params\.json|result\.json|experiment_state-.*|rllib_checkpoint\.json")
_USERS_OWN = {"env_config", "model", "custom_model_config", "custom_options"}

Pair = tuple[ScalarNode, Node]


def pairs(node: Node | None) -> dict[str, Pair]:
    """A mapping's items, with those that `<<` merges in."""
    found: dict[str, Pair] = {}
    queue = [node]
    for mapping in queue:
        for key, value in mapping.value if isinstance(mapping, MappingNode) else ():
            if key.value == "<<":
                merged = value.value if isinstance(value, SequenceNode) else [value]
                queue += [one for one in merged if one not in queue]
            elif isinstance(key, ScalarNode):
                found.setdefault(key.value, (key, value))
    return found


def child(node: Node | None, key: str) -> Node | None:
    return pairs(node).get(key, (None, None))[1]


def plain(node: Node | None) -> Any:
    """A node's value, or `...` if it has a tag of the user's own."""
    try:
        return node and _Loader("").construct_document(node)
    except (yaml.YAMLError, ValueError, RecursionError):
        return ...


class _Loader(YamlLoader):
    def flatten_mapping(self, node: MappingNode) -> None:
        """The base class would rewrite the nodes of the file."""

    def construct_mapping(self, node: MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {key: self.construct_object(value, True) for key, (_, value) in pairs(node).items()}


@dataclass(eq=False)
class Config:
    node: MappingNode
    #: The mapping with `run`, `stop` and `config`, for a Tune experiment.
    experiment: MappingNode | None = None

    @property
    def algorithm(self) -> str | None:
        run = plain(child(self.experiment, "run"))
        return known.algorithm_named(run) if isinstance(run, str) else None

    @property
    def mappings(self) -> list[MappingNode]:
        """Itself and its parts that hold settings too."""
        parts = (child(self.node, key) for key in ("evaluation_config", "multiagent"))
        return [self.node, *(part for part in parts if isinstance(part, MappingNode))]


@dataclass(eq=False)
class DataFile:
    path: Path
    data: bytes
    encoding: Encoding
    text: str
    roots: list[Node] = field(default_factory=list)
    #: The line and the reason, if it speaks of RLlib and cannot be parsed.
    problem: tuple[int, str] | None = None

    def encode(self, text: str) -> bytes:
        return self.encoding.encode(text)

    def line_of(self, node: Node) -> int:
        return line_at(self.text, node.start_mark.index)

    def walk(self, skip: set[str]) -> Iterator[MappingNode]:
        queue, seen = list(self.roots), set()
        for node in queue:
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, MappingNode):
                yield node
                queue += [value for key, value in node.value if str(key.value) not in skip]
            elif isinstance(node, SequenceNode):
                queue += node.value

    @cached_property
    def configs(self) -> list[Config]:
        found: list[Config] = []
        claimed: set[Node] = set()
        for node in self.walk(_USERS_OWN):
            config = child(node, "config")
            if child(node, "run") and (isinstance(config, MappingNode) or child(node, "env")):
                config = config if isinstance(config, MappingNode) else MappingNode("", [])
                one = Config(config, node)
                if one.algorithm or _looks_like_a_config(config):
                    found.append(one)
            elif node not in claimed and _looks_like_a_config(node):
                found.append(Config(node))
            claimed.update(mapping for one in found[-1:] for mapping in one.mappings)
        return found

    @property
    def shows_old_stack(self) -> bool:
        keys = {key for config in self.configs for key in pairs(config.node)}
        return bool(keys & known.OLD_KEYS or self.stop_conditions) and not keys & known.NEW_KEYS

    @cached_property
    def stop_conditions(self) -> list[Pair]:
        """The old result keys in the `stop` mappings of a file that has a config."""
        stops = (child(node, "stop") for node in self.walk(_USERS_OWN) if self.configs)
        found = (pair for stop in stops for pair in pairs(stop).values())
        return list(dict.fromkeys(pair for pair in found if known.is_old_result(pair[0].value)))


def _looks_like_a_config(node: Node) -> bool:
    keys = pairs(node).keys()
    is_marked = keys & _TELLING or pairs(child(node, "model")).keys() & _MODEL_WORDS
    is_marked = is_marked or (
        keys & _SUPPORTING and keys & {"env", "env_config", "train_batch_size"}
    )
    return bool(is_marked) and 2 * len(keys & known.KNOWN) >= len(keys)


def read_data_file(path: Path, data: bytes | None = None) -> DataFile | None:
    """None if it cannot hold a config."""
    try:
        if _RECORDS.fullmatch(path.name) or (data is None and path.stat().st_size > MAX_BYTES):
            return None
        data = path.read_bytes() if data is None else data
        file = DataFile(path, data, *decode(data))
    except OSError:
        return None
    except UnicodeDecodeError as error:
        text = error.object.decode(error.encoding, "replace")
        file = DataFile(path, error.object, Encoding(error.encoding), text)
        file.problem = 1, f"not valid {error.encoding}; save it as UTF-8"
        return file if _MENTION.search(text) else None
    if not (words := set(_MENTION.findall(file.text))):
        return None
    # JSON allows tabs where YAML does not.
    text = file.text.replace("\t", " ") if path.suffix == ".json" else file.text
    try:
        file.roots = list(yaml.compose_all(text, _Loader))
    except (yaml.YAMLError, RecursionError) as error:
        if words & (_TELLING | {"custom_model"}):
            file.problem = yaml_problem(error, text)
    return file
