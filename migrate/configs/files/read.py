"""Reads a YAML or JSON file as nodes that know their place, and finds the configs in it."""

from __future__ import annotations

import json
import mmap
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from migrate.files.data import YamlLoader, yaml_problem
from migrate.files.text import Encoding, decode, line_at
from migrate.source.collect import reachable
from migrate.source.file import MAX_BYTES, TextFile
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.results import is_old_result
from rlmodule_rnn.algorithms import ANY, algorithm_named

#: Only RLlib has these, so one of them marks a mapping of mostly known keys as its config.
_TELLING = (
    (known.OLD_KEYS - known.COMMON_WORDS)
    | known.SWITCHES
    | {"observation_filter", *(name for name in known.RENAMED.values() if "env_runner" in name)}
)
_OF_CONFIGS = _TELLING | {"custom_model"}
_MODEL_WORDS = {"custom_model", "fcnet_hiddens", "conv_filters", "use_lstm", "use_attention"}
#: With these, `num_workers` and `model` are RLlib's.
_SUPPORTING = {"env_config", "rollout_fragment_length", "clip_param", "vf_loss_coeff", "framework"}
_WORDS = {*_TELLING, *_MODEL_WORDS, *_SUPPORTING, "run", "stop", "num_workers"}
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
class FileConfig:
    node: MappingNode
    #: The mapping with `run`, `stop` and `config`, for a Tune experiment.
    experiment: MappingNode | None = None

    @property
    def algorithm(self) -> str | None:
        run = plain(child(self.experiment, "run"))
        return algorithm_named(run) if isinstance(run, str) else None

    @property
    def algorithms(self) -> frozenset[str]:
        return frozenset({self.algorithm or ANY})

    @property
    def mappings(self) -> list[MappingNode]:
        """Itself and its parts that hold settings too."""
        parts = (child(self.node, key) for key in ("evaluation_config", "multiagent"))
        return [self.node, *(part for part in parts if isinstance(part, MappingNode))]


@dataclass(eq=False)
class DataFile(TextFile):
    roots: list[Node] = field(default_factory=list)
    #: The line and the reason, if it speaks of RLlib and cannot be parsed.
    problem: tuple[int, str] | None = None
    #: The places among its mappings of those that were configs before a rewrite.
    _known_configs: frozenset[int] = frozenset()

    def rewritten(self, data: bytes) -> DataFile:
        """With new names and comments, and the same configs even if no key marks them now."""
        nodes = {config.node for config in self.configs}
        places = frozenset(i for i, node in enumerate(self.walk(_USERS_OWN)) if node in nodes)
        encoding, text = decode(data)
        return DataFile(self.path, data, encoding, text, _parsed(self.path, text), None, places)

    @property
    def telling_keys(self) -> set[str]:
        return {key for config in self.configs for key in pairs(config.node) if key in _TELLING}

    def line_of(self, node: Node) -> int:
        return line_at(self.text, node.start_mark.index)

    def walk(self, skip: set[str]) -> list[MappingNode]:
        def inside(node: Node) -> list[Node]:
            if isinstance(node, MappingNode):
                return [value for key, value in node.value if str(key.value) not in skip]
            return node.value if isinstance(node, SequenceNode) else []

        return [node for node in reachable(self.roots, inside) if isinstance(node, MappingNode)]

    @cached_property
    def configs(self) -> list[FileConfig]:
        found: list[FileConfig] = []
        claimed: set[Node] = set()
        mappings = list(self.walk(_USERS_OWN))
        earlier = {mappings[i] for i in self._known_configs}
        for node in mappings:
            config = child(node, "config")
            if child(node, "run") and (isinstance(config, MappingNode) or child(node, "env")):
                config = config if isinstance(config, MappingNode) else MappingNode("", [])
                one = FileConfig(config, node)
                if one.algorithm or config in earlier or _looks_like_a_config(config):
                    found.append(one)
            elif node not in claimed and (node in earlier or _looks_like_a_config(node)):
                found.append(FileConfig(node))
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
        return list(dict.fromkeys(pair for pair in found if is_old_result(pair[0].value)))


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
        if _RECORDS.fullmatch(path.name):
            return None
        if data is None and path.stat().st_size > MAX_BYTES:
            return _too_large(path)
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
    try:
        file.roots = _parsed(path, file.text)
    except (yaml.YAMLError, RecursionError) as error:
        if words & _OF_CONFIGS:
            is_json = path.suffix == ".json"
            file.problem = (is_json and _json_problem(file.text)) or yaml_problem(error, file.text)
    return file


def _too_large(path: Path) -> DataFile | None:
    """Most are data, so only one that names old settings is reported."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        ends = whole[:MAX_BYTES] + whole[-MAX_BYTES:]
    if not set(_MENTION.findall(decode(ends)[1])) & _OF_CONFIGS:
        return None
    problem = 1, f"it is over the limit of {MAX_BYTES / 1e6:.0f} MB; move the config out of it"
    return DataFile(path, b"", *decode(b""), problem=problem)


def _parsed(path: Path, text: str) -> list[Node]:
    # JSON allows tabs where YAML does not.
    text = text.replace("\t", " ") if path.suffix == ".json" else text
    return list(yaml.compose_all(text, _Loader))


def _json_problem(text: str) -> tuple[int, str] | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        is_comment = text.startswith(("//", "/*", "#"), error.pos)
        cause = "JSON takes no comments" if is_comment else f"not valid JSON: {error.msg}"
        return line_at(text, error.pos), cause
    except RecursionError:
        pass
    return None
