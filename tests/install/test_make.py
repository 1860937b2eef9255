import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

# It passes for another Python, and leaves half a .venv, as Debian's does without python3-venv.
STAND_IN = """#!{python}
import os, sys
sys.version_info = (3, {minor}, 0)
if sys.argv[1] == "-c":
    exec(sys.argv[2])
else:
    os.makedirs(".venv/bin")
    sys.exit("ensurepip is not available")
"""


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize("minor", [9, 10, 11, 13, 14])
def test_make_names_an_unsupported_python_and_leaves_no_broken_venv(tmp_path, minor):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (python := tmp_path / "python").write_text(STAND_IN.format(python=sys.executable, minor=minor))
    python.chmod(0o755)
    line = ["make", "test", "PYTHON=./python"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    supported = f"3.{minor}.0" in SpecifierSet(PROJECT["requires-python"])
    assert ("ensurepip" if supported else f"is Python 3.{minor}.") in done.stderr
    assert done.returncode
    assert not (tmp_path / ".venv").exists()
