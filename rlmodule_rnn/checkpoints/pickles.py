"""Reads a pickle as data. Nothing that it names is imported, and nothing is called.

Even a restricted `pickle.Unpickler` lets a few bytes claim any amount of memory or time, so this
follows the opcodes itself.
"""

from __future__ import annotations

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO

#: A real checkpoint takes about a hundred for each array.
_MAX_OPCODES = 3_000_000
_MAX_KEY_PARTS = 16
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG1 LONG4 BINFLOAT BINUNICODE SHORT_BINUNICODE BINUNICODE8 "
    "BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8".split()
)
_DICTS = ("collections.OrderedDict", "collections.defaultdict")


class Damaged(Exception):
    """The data is not what RLlib writes. The message says how, in a few words."""


@dataclass(eq=False, repr=False)
class Opaque:
    """What the pickle wanted done: the global `name`, called with `args` if there are any."""

    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None
    #: For subclasses of dict.
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def __repr__(self) -> str:
        return f"<{self.name[:100]}>"


class Members(list[Any]):
    """A set, whose members have not been hashed."""


_EMPTY = {"EMPTY_LIST": list, "EMPTY_SET": Members, "EMPTY_DICT": dict}


class _Bounded:
    """Refuses a length that the file cannot hold before anything is allocated for it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, start = file, file.tell()
        self._left = file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def read(self, count: int) -> bytes:
        if count > self._left:
            raise Damaged("it is cut short")
        self._left -= count
        return self._file.read(count)

    def readline(self) -> bytes:
        line = self._file.readline(1000)
        self._left -= len(line)
        return line


def _key(value: object) -> Any:
    """Hashing a nest of tuples can take for ever, and colliding numbers nearly so."""
    if isinstance(value, tuple):
        is_flat = len(value) <= _MAX_KEY_PARTS and all(isinstance(x, (str, int)) for x in value)
        return tuple(map(_key, value)) if is_flat else Opaque("tuple")
    if isinstance(value, int) and value.bit_length() > 60:
        return Opaque("int")
    return Opaque(type(value).__name__) if isinstance(value, (list, dict, bytearray)) else value


def _called(function: object, args: object) -> Any:
    if not isinstance(function, Opaque) or not isinstance(args, tuple):
        raise Damaged("it calls something that is not a function")
    if function.name in _DICTS:
        return {}
    return Opaque(function.name, args)


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def run(self, op: str, argument: Any) -> None:
        if op == "MEMOIZE":
            self.memo[len(self.memo)] = self.stack[-1]
        elif op in ("BINPUT", "LONG_BINPUT"):
            self.memo[argument] = self.stack[-1]
        elif op == "MARK":
            self.marked.append(self.stack)
            self.stack = []
        elif op == "POP":
            self.stack.pop() if self.stack else self.since_mark()
        elif op == "POP_MARK":
            self.since_mark()
        elif op in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self.last(1) if op == "APPEND" else self.since_mark()
            if isinstance(self.stack[-1], list):
                self.stack[-1].extend(items)
        elif op in ("SETITEM", "SETITEMS"):
            items = self.last(2) if op == "SETITEM" else self.since_mark()
            target = self.stack[-1].items if isinstance(self.stack[-1], Opaque) else self.stack[-1]
            target.update(zip(map(_key, items[::2]), items[1::2], strict=True))
        elif op == "BUILD":
            state = self.stack.pop()
            if isinstance(self.stack[-1], Opaque):
                self.stack[-1].state = state
        elif op not in ("PROTO", "FRAME", "READONLY_BUFFER", "STOP"):
            value = self.make(op, argument)  # Which may replace the stack.
            self.stack.append(value)

    def make(self, op: str, argument: Any) -> Any:
        if op in _LITERALS:
            return argument
        if op in ("BINGET", "LONG_BINGET"):
            return self.memo[argument]
        if op in _CONSTANTS:
            return _CONSTANTS[op]
        if op in _EMPTY:
            return _EMPTY[op]()
        if op in ("TUPLE", "FROZENSET"):
            return tuple(self.since_mark())
        if op in ("TUPLE1", "TUPLE2", "TUPLE3"):
            return tuple(self.last(int(op[-1])))
        if op in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ") if op == "GLOBAL" else self.last(2)
            name = ".".join(part[:200] for part in parts)
            if not name.isprintable():  # It may be shown on a terminal.
                raise Damaged("its pickle is garbled")
            return Opaque(name)
        if op in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            return _called(*self.last(3 if op == "NEWOBJ_EX" else 2)[:2])
        raise Damaged(f"it has the opcode {op}, which RLlib does not write")


def read_pickle(source: BinaryIO | bytes) -> Any:
    """Plain containers, numbers, strings and bytes, with an `Opaque` for everything else."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    start, first = file.tell(), file.read(1)
    if first != b"\x80":
        raise Damaged("it is not a pickle" if first else "it is empty")
    file.seek(start)
    machine = _Machine()
    try:
        opcodes = pickletools.genops(_Bounded(file))  # type: ignore[arg-type]
        for count, (opcode, argument, _) in enumerate(opcodes):
            if count > _MAX_OPCODES:
                raise Damaged(f"it has over {_MAX_OPCODES:,} parts, far more than any policy")
            machine.run(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged("its pickle is garbled") from error
