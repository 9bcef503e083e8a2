"""Names are followed through the project's imports."""

import pytest

from migrate.source.index import Project
from tests.support.cli import write


@pytest.mark.timeout(10)
def test_files_that_all_import_each_other_with_stars(project):
    stars = "".join(f"from part_{i} import *\n" for i in range(30))
    files = {f"part_{i}.py": stars for i in range(30)} | {"part_0.py": stars + "class Net: ...\n"}
    write(project, files)
    index = Project(project / name for name in files)
    for source in index.sources():
        assert index.resolve(source, source.scope, ("len",)).binding is None
        assert index.resolve(source, source.scope, ("Net",)).source.path.name == "part_0.py"
