import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.sqlite
def test_it_works_with_odd_defaults_a_second_database_and_no_extras():
    command = [sys.executable, "-m", "tests.rest.odd_project"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert done.stdout == "It works.\n", done.stderr
