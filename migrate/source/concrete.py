"""libcst's tree of a file. A file that it cannot give back byte for byte is not rewritten."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import libcst as cst

from migrate import codes
from migrate.codes import Finding
from migrate.source.file import MAX_DEPTH, Source, UnreadableSource

T = TypeVar("T")
_STACK_BYTES = 32 << 20


@contextmanager
def room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 12 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def with_a_deep_stack(work: Callable[[], T]) -> T:
    """libcst's parser recurses in native code, and overflows the small main stack of Windows."""
    if os.name != "nt":
        return work()
    usual = threading.stack_size(_STACK_BYTES)
    try:
        pool = ThreadPool(1)  # Its threads do not keep an interrupted process alive.
    finally:
        threading.stack_size(usual)
    with pool:
        result = pool.apply_async(work)
        while not result.ready():
            result.wait(0.1)  # Without a limit, it would not notice Ctrl+C.
        return result.get()


@lru_cache(maxsize=256)
def parse(source: Source) -> cst.Module:
    source.check_depth()
    try:
        with room_to_recurse():
            module = cst.parse_module(source.text)
            faithful = source.encode(module.code) == source.data
    except RecursionError:
        raise UnreadableSource(source.path, 1, codes.OVER_LIMIT, "too deeply nested") from None
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        line = getattr(error, "raw_line", 1)
        raise UnreadableSource(
            source.path, line, codes.UNPARSABLE, "libcst cannot parse it"
        ) from None
    if not faithful:
        message = "it has form feeds, bare carriage returns or bytes that a rewrite would change"
        raise UnreadableSource(source.path, 1, codes.UNPARSABLE, message)
    return module


def why_not_rewritable(source: Source) -> Finding | None:
    try:
        parse(source)
    except UnreadableSource as error:
        return error.finding
    return None
