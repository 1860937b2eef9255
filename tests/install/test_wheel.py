import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_wheel_carries_the_notebooks_and_results_and_runs_far_from_the_checkout(tmp_path):
    """The new environment borrows this one's other packages, so that nothing is downloaded."""
    home = tmp_path / "mes études"
    venv.create(home / "env")
    places = sysconfig.get_paths("venv", {"base": home / "env", "platbase": home / "env"})

    def run(*line):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(line, cwd=home, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index")
    python, command = (Path(places["scripts"], name) for name in ("python", "nbsrc"))
    run(*pip, "wheel", *offline, "--no-build-isolation", ROOT)
    run(*pip, "--python", python, "install", *offline, *home.glob("*.whl"))
    Path(places["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert run(python, "-c", "import nbsrc; print(nbsrc.__file__)").startswith(str(home))
    run(command, "init", "à moi")
    assert (home / "à moi" / "sweeps" / "paper" / "meta_rl.yaml").exists()
    run(command, "run", "start_here", "--preset", "smoke", "--notebooks", "à moi")
    page = (home / "reports" / "html" / "start_here.html").read_text(encoding="utf-8")
    assert "A stored ProMP run" in page.partition("</details>")[2]
    assert '<div class="finding">' in page
