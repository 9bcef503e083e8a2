"""Import this before Ray to keep Ray on this machine.

Otherwise `ray.init()` listens on the outward address and asks cloud metadata services where it
runs, unless a file in the home folder names a provider. So the process gets a scratch home.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

# Ray's socket paths must stay short, and a nested temporary folder can be long.
_home = tempfile.mkdtemp(prefix="ray", dir="/tmp" if os.path.isdir("/tmp") else None)
atexit.register(shutil.rmtree, _home, ignore_errors=True)
Path(_home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=_home,
    USERPROFILE=_home,
    RAY_TMPDIR=_home,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)
