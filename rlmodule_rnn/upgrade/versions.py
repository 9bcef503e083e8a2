"""The Ray that a config was written for, where the old stack's own releases differed."""

from __future__ import annotations

from typing import Any

from rlmodule_rnn._old_stack.table import precedes

#: The attribute that `upgrade_config` leaves on a config. It is "" if the version is not known.
WRITTEN_FOR = "written_for_ray"


def is_before(config: Any, major: int, minor: int) -> bool | None:
    return precedes(getattr(config, WRITTEN_FOR, ""), major, minor)
