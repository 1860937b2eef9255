import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner

from nbsrc.cli import main
from nbsrc.report.catalog import catalog

GOOD = """
# %% [markdown]
# # A <b>good</b> one

# %% tags=["parameters"]
preset = "quick"
alpha = 0.1
M = None
width = 0.5

# %%
import sys
from nbsrc import notebook
from nbsrc.experiments import claims
given = notebook.start({"smoke": {"M": 3}}, preset=preset, alpha=alpha, M=M, width=width)
print("twice", 2 * given.M, 2 * given.alpha, 2 * given.width, sys.prefix)
claim = claims.claim("GS-B1-x", "So.", claims.at_most("x", given.M, 5))
notebook.conclude("Found <script>it</script>.", claim)
"""
FAILING = "# %%\nprint('got this far')\n\n# %%\nraise ValueError('<b>no good</b>')\n"
DYING = "# %%\nprint('got this far')\n\n# %%\nimport os\nos._exit(1)\n"
TINY = """
# %% tags=["parameters"]
preset = "quick"
alpha = 0.1
out = "runs"

# %%
import os, pathlib, warnings
print(pathlib.Path("beside.txt").read_text(), out, os.path.isdir(os.environ["NBSRC_DATA"]))
pathlib.Path(out).mkdir(parents=True, exist_ok=True)
warnings.warn(f"Look in {os.getcwd()}")
if alpha > 1:
    import json
    json.loads("")
"""


def printed(path):
    outputs = (
        output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])
    )
    return "".join(output.get("text", "") for output in outputs)


def test_list_shows_parameters_and_defaults_without_importing_torch(command):
    done = command("nbsrc", "list", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "robust/J1_sinusoid" in done.stdout
    assert "eta_p=None" in done.stdout
    assert "click" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("robust/J1_sinusoid -p alhpa 0.1", "Did you mean alpha"),
        ("robust/J1_sinusoid -p M 0", "M must be a whole number from 1"),
        ("robust/J1_sinusoid -p eta_p -1e-4", "eta_p must be a number from 0"),
        ("robust/J1_sinusoid -p alpha nan", "alpha must be"),
        ("robust/J1_sinusoid -p N [5,10]", "N must be a whole number"),
        ("J1_sinusoid", "Did you mean robust/J1_sinusoid"),
    ],
)
def test_bad_input_fails_before_a_kernel_starts(tmp_path, arguments, words):
    result = CliRunner().invoke(main, ["run", *arguments.split(), "--out", str(tmp_path)])
    assert (result.exit_code, words in result.output) == (1, True)
    assert not list(tmp_path.iterdir())


def test_run_types_its_parameters_and_uses_its_own_interpreter(tmp_path, command, write):
    kernel = tmp_path / "kernels" / "python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": ["no-such-python"], "display_name": "Other", "language": "python"})
    )
    source = write(tmp_path / "mine", good=GOOD) / "good.ipynb"
    before, out = source.read_bytes(), tmp_path / "{out}"
    given = ("-p", "M", "7", "-p", "alpha", "1e-3", "-p", "width", "2")
    done = command(
        "nbsrc",
        "run",
        source,
        *given,
        "--out",
        out,
        env=os.environ | {"JUPYTER_PATH": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert printed(out / "good.ipynb").strip() == f"twice 14 0.002 4.0 {sys.prefix}"
    assert source.read_bytes() == before


def test_plain_papermill_types_text_and_stops_at_a_misspelt_name(tmp_path, command, write):
    kernel = "# ---\n# jupyter:\n#   kernelspec: {name: python3, "
    kernel += "display_name: P, language: python}\n# ---\n"
    source, out = write(tmp_path, good=kernel + GOOD) / "good.ipynb", tmp_path / "out.ipynb"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert (
        command("papermill", source, out, "-y", "{alpha: 1e-3, width: 1e-2}", env=env).returncode
        == 0
    )
    assert printed(out).startswith("twice 6 0.002 0.02")
    failed = command("papermill", source, out, "-p", "alhpa", "0.1", env=env)
    assert failed.returncode
    assert "Did you mean alpha" in failed.stderr


def test_a_failed_notebook_is_marked_keeps_its_output_and_spares_the_others(
    tmp_path, command, write
):
    folder, out = (
        write(tmp_path / "mine", good=GOOD, failing=FAILING, dying=DYING),
        tmp_path / "out",
    )
    write(folder, derived=GOOD.replace("width = 0.5", "width = 2 * alpha"))
    (folder / "broken.ipynb").write_text("{")
    done = command("nbsrc", "report", "--notebooks", folder, "--preset", "smoke", "--out", out)
    assert done.returncode == 1
    assert "These notebooks failed: broken, derived, dying, failing" in done.stderr
    index = (out / "index.html").read_text(encoding="utf-8")
    assert index.count("</a> failed") == 4
    for text in ("<b>no good", "<script>it", "<b>good"):
        assert text not in index
        assert text.replace("<", "&lt;").replace(">", "&gt;") in index
    for name in ("failing", "dying"):
        assert ">got this far" in (out / f"{name}.html").read_text(encoding="utf-8")
    [claim] = json.loads((out / "claims.json").read_bytes())
    assert (claim["id"], claim["section"], claim["verdict"]) == ("GS-B1-x", "B.1", "agrees")


def test_sources_are_never_overwritten_and_a_split_pair_is_refused(tmp_path, write, nbsrc):
    source = write(tmp_path / "mine", good=GOOD) / "good.ipynb"
    assert "would overwrite" in nbsrc("run", source, "--out", source.parent).output
    source.with_suffix(".py").write_text(GOOD.replace("0.1", "0.2"))
    assert "its .ipynb differ" in nbsrc("run", source, "--out", tmp_path).output


def test_a_derived_value_in_the_parameters_cell_is_refused(tmp_path, write):
    folder = write(tmp_path, good=GOOD.replace("width = 0.5", "width = 2 * alpha"))
    assert (
        "only lines of `name = literal`"
        in CliRunner().invoke(main, ["list", "--notebooks", str(folder)]).output
    )


def test_a_notebook_runs_in_its_folder_and_its_copy_names_no_folder_of_ours(
    tmp_path, write, nbsrc, monkeypatch
):
    write(tmp_path / "books", tiny=TINY)
    Path("books/beside.txt").write_text("found")
    Path("data").mkdir()
    monkeypatch.setenv("NBSRC_DATA", "data")
    line = ("run", "tiny", "--notebooks", "books", "--out", "pages")
    assert nbsrc(*line).exit_code == 0
    assert "found runs True" in printed("pages/tiny.ipynb")
    assert Path("pages/runs").is_dir()
    good = {name: Path("pages", name).read_bytes() for name in ("tiny.html", "tiny.ipynb")}
    refused = nbsrc(*line, "-p", "alpha", "2")
    assert (refused.exit_code, "tiny-failed.html" in refused.output) == (1, True)
    assert good == {name: Path("pages", name).read_bytes() for name in good}
    assert "decoder.py" in Path("pages/tiny-failed.html").read_text(encoding="utf-8")
    for file in Path("pages").glob("*.*"):
        content = file.read_text(encoding="utf-8")
        assert str(tmp_path) not in content and sys.base_prefix not in content, file
        if file.suffix == ".ipynb":
            nbformat.validate(nbformat.reads(content, 4))


def test_a_report_does_not_rerun_its_own_output_and_spares_a_users_index(tmp_path, write, nbsrc):
    write(tmp_path / "books", plain="# %%\nprint(1)")
    assert nbsrc("report", "--notebooks", "books", "--out", "books/html").exit_code == 0
    assert Path("books/html/plain.ipynb").exists()
    assert [notebook.name for notebook in catalog(Path("books"))] == ["plain"]
    Path("index.html").write_text("mine")
    refused = nbsrc("report", "--notebooks", "books", "--out", ".")
    assert (refused.exit_code, "index.html" in refused.output) == (1, True)
    assert "notebook/s" not in refused.output, "it must refuse before any notebook runs"
    assert Path("index.html").read_text() == "mine"


def test_init_copies_the_notebooks_and_overwrites_nothing(tmp_path):
    run = CliRunner().invoke
    assert run(main, ["init", str(tmp_path)]).exit_code == 0
    assert run(main, ["list", "--notebooks", str(tmp_path)]).output == run(main, ["list"]).output
    assert "is not empty" in run(main, ["init", str(tmp_path)]).output


def test_init_on_a_full_disk_leaves_nothing_in_the_way_of_another_try(nbsrc, monkeypatch):
    def copy(source, target, **_):
        if str(target).endswith(".yaml"):
            raise OSError(errno.ENOSPC, "No space left on device")
        Path(target).write_text("copied")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy)
        assert "No space left" in nbsrc("init", "mine").output
    assert nbsrc("init", "mine").exit_code == 0


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_run_quietly_and_writes_no_page(write, tmp_path):
    # The cell stands in for the user, and interrupts the command that started its kernel.
    cell = "# %%\nimport os, signal, time\nos.kill(os.getppid(), signal.SIGINT)\ntime.sleep(60)\n"
    slow = write(tmp_path, slow=cell) / "slow.ipynb"
    done = subprocess.run(
        [Path(sys.executable).with_name("nbsrc"), "run", slow, "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert done.stderr.strip().endswith("Aborted!") and "Traceback" not in done.stderr
    assert done.returncode == 1 and not (tmp_path / "out").exists()
