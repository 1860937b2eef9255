"""The `nbsrc` command. Each subcommand imports what it needs, so that `--help` is quick."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from nbsrc.locations import shipped
from nbsrc.parameters import PRESETS, BadInput, check_all
from nbsrc.report.catalog import Notebook, catalog, find
from nbsrc.settings import SETTINGS


class Commands(click.Group):
    """Reports bad input and unusable paths in a line, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As under `| head`; click ends quietly.
            raise
        except (BadInput, OSError) as error:
            raise click.ClickException(str(error)) from None


FOLDER = click.Path(file_okay=False, path_type=Path)
notebooks_option = click.option(
    "--notebooks", type=FOLDER, help="A folder of notebooks to use in place of the project's."
)
out_option = click.option(
    "--out", type=FOLDER, default="reports/html", show_default=True, help="Where pages go."
)


def _check_out(notebooks: list[Notebook], out: Path) -> None:
    for notebook in notebooks:
        if (out / f"{notebook.name}.ipynb").resolve() == notebook.path.resolve():
            raise BadInput(f"--out {out} would overwrite {notebook.path}. Choose another folder.")


@click.group(cls=Commands)
@click.version_option(package_name="nbsrc")
def main() -> None:
    """Run the notebooks that reproduce Gao & Sener and Collins et al."""


@main.command("list")
@notebooks_option
def list_notebooks(notebooks: Path | None) -> None:
    """Show the notebooks, their parameters and defaults."""
    for notebook in catalog(notebooks):
        defaults = "  ".join(f"{name}={value!r}" for name, value in notebook.parameters.items())
        click.echo(f"{click.style(notebook.name, bold=True)}: {notebook.title}\n    {defaults}")
    click.echo("\nNone stands for the preset's value.")


@main.command("settings")
def list_settings() -> None:
    """Show every setting of a run: its meaning, default and allowed values."""
    for name, setting in SETTINGS.items():
        users, default = (
            setting.users,
            "the preset's" if setting.default is None else setting.default,
        )
        click.echo(f"{click.style(name, bold=True)}: {setting.meaning}.".replace("`", ""))
        click.echo(
            f"    For {users}. Default: {default}. Allowed: {setting.rule.allowed}.".replace(
                "`", ""
            )
        )


@main.command()
@click.argument("name")
@click.option("-p", "given", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
@click.option("--preset", type=click.Choice(PRESETS), help="The size of the run.  [default: quick]")
@out_option
@notebooks_option
def run(
    name: str, given: list[tuple[str, str]], preset: str | None, out: Path, notebooks: Path | None
) -> None:
    """Run one notebook, by name or path, and add its page to those in --out."""
    notebook = find(name, notebooks)
    _check_out([notebook], out)
    typed = {key: None if value == "None" else value for key, value in given}
    parameters = check_all(({"preset": preset} if preset else {}) | typed, notebook.parameters)

    from nbsrc.report.folder import YOUR_RUNS
    from nbsrc.report.site import run_one

    page = run_one(notebook, parameters, out)
    file = out / f"{page.stem}.html"
    if page.error:
        raise click.ClickException(f"{page.error}\nThe output so far is in {file}")
    click.echo(f"Wrote {file}\nYour runs are listed and compared in {out / YOUR_RUNS}")


def _overview(results: str | None) -> list[Any]:
    """The index's findings. A worker computes them, so the import is here."""
    from nbsrc.views.findings import questions

    return questions(results)


@main.command()
@click.option("--preset", type=click.Choice(PRESETS), default="quick", show_default=True)
@out_option
@notebooks_option
@click.option(
    "--results",
    type=click.Path(exists=True, file_okay=False),
    help="A folder of your own sweeps' tables, shown in place of the stored ones.",
)
def report(preset: str, out: Path, notebooks: Path | None, results: str | None) -> None:
    """Run every notebook, and write index.html and claims.json."""
    found = catalog(notebooks)
    _check_out(found, out)

    from nbsrc.report.site import run_all

    parameters = {"preset": preset} | ({"results": results} if results else {})
    on_the_papers = any(notebook.part in ("tradeoff", "robust") for notebook in found)
    overview = partial(_overview, results) if on_the_papers else list
    pages, fault = run_all(found, parameters, out, overview)
    click.echo(f"Wrote {out / 'index.html'}")
    if failed := [page.name for page in pages if page.error]:
        raise click.ClickException(f"These notebooks failed: {', '.join(failed)}")
    if fault:
        raise click.ClickException(f"The index lacks its findings: {fault}")


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--workers", type=int, help="Local processes.  [default: one for each core]")
@click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask scheduler, such as tcp://127.0.0.1:8786."
)
@click.option(
    "--patience",
    type=float,
    default=30,
    show_default=True,
    help="Seconds to wait if the scheduler loses its last worker.",
)
@click.option("--out", type=FOLDER, help="Where runs go.  [default: runs]")
@click.option("--table", type=click.Path(dir_okay=False), help="[default: OUT/FILE's name.csv]")
@click.option(
    "--dry-run", is_flag=True, help="Print the jobs, samples and core-hours; run nothing."
)
def sweep(file: Path, **options: Any) -> None:
    """Train and evaluate the grid in a YAML file, and write one table."""
    from nbsrc.experiments import sweeps

    table = sweeps.sweep(file, **options)
    if options["dry_run"]:
        total = table.sum(numeric_only=True)
        click.echo(table.to_string(index=False, float_format="{:,.2f}".format))
        click.echo(
            f"\n{total.runs:,.0f} runs, {total.jobs:,.0f} jobs, "
            f"{total.train_samples + total.test_samples:.3g} steps or examples, "
            f"about {total.core_hours:,.2f} core-hours on this machine."
        )
        return
    click.echo(f"Wrote {table.attrs['path']}")
    faults = table.query("status != 'finished'")
    if len(faults):
        lines = (
            f"{f.method} on {f.problem}, seed {f.seed}: {f.error}" for f in faults.itertuples()
        )
        raise click.ClickException(
            "\n".join([f"{len(faults)} of its jobs did not finish:", *lines])
        )


@main.command()
@click.argument("folder", type=FOLDER)
def init(folder: Path) -> None:
    """Copy the notebooks and the sweep files into a new folder, to edit them."""
    if folder.exists() and any(folder.iterdir()):
        raise BadInput(
            f"{folder} is not empty. Choose a new folder, so that nothing is overwritten."
        )
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "runs")
    folder.mkdir(parents=True, exist_ok=True)
    # Copied aside first, so that a full disk leaves the folder empty for another try.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as aside:
        draft = Path(aside, "copy")
        try:
            shutil.copytree(shipped("notebooks"), draft, ignore=leftovers)
            shutil.copytree(shipped("sweeps"), draft / "sweeps")
        except shutil.Error as error:  # It lists every file that failed, each with the cause.
            raise BadInput(f"Nothing was written to {folder}: {error.args[0][0][2]}") from None
        for entry in draft.iterdir():
            entry.rename(folder / entry.name)
    click.echo(f"Wrote {folder}. Open it in JupyterLab, or pass it to --notebooks.")
