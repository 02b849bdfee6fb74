"""Running csm-hf's and VoxInstruct's own code, in the environment that `make test-old-trainers` sets up."""

import os
import subprocess
from pathlib import Path

import pytest

_VARIABLE = "VOCABLE_TEST_OLD_TRAINERS"
needs_old_trainers = pytest.mark.skipif(_VARIABLE not in os.environ, reason="`make test-old-trainers` runs it")


def run_reference(project, *paths):
    environment = Path(os.environ[_VARIABLE])
    script = Path(__file__).parents[2] / "scripts" / f"{project}_reference.py"
    subprocess.run([environment / "bin" / "python", script, environment / project, "run", *paths], check=True)
