"""A kernel that cannot start is replaced. One that dies in a cell is not."""

import socket
from contextlib import ExitStack

import pytest

from nbsrc.report.catalog import catalog
from nbsrc.report.execute import KERNEL_STARTS, OwnKernel, execute

COUNTING = "# %%\nwith open('count.txt', 'a') as file:\n    file.write('x')\n"


@pytest.fixture
def run(tmp_path, write, monkeypatch):
    """Run a notebook while its first kernels find a port taken. Returns its error and its runs."""

    def run(source, taken):
        launch, ports = OwnKernel._async_launch_kernel, []

        async def launch_late(kernel, *arguments, **options):
            if len(ports) < taken:
                ports.append(stack.enter_context(socket.socket()))
                ports[-1].bind(("127.0.0.1", kernel.shell_port))
            await launch(kernel, *arguments, **options)

        monkeypatch.setattr(OwnKernel, "_async_launch_kernel", launch_late)
        write(tmp_path / "books", only=source)
        (count := tmp_path / "books" / "count.txt").touch()
        [notebook] = catalog(tmp_path / "books")
        with ExitStack() as stack:
            page = execute(notebook, {}, tmp_path, bar=False)
        return page.error, len(count.read_text())

    return run


def test_a_notebook_runs_once_though_its_first_kernel_finds_a_port_taken(run):
    assert run(COUNTING, taken=1) == ("", 1)


def test_kernels_that_never_start_become_the_pages_error(run):
    assert run(COUNTING, taken=KERNEL_STARTS) == ("Kernel died before replying to kernel_info", 0)


def test_a_notebook_that_kills_its_kernel_is_not_run_again(run):
    error, runs = run(COUNTING + "import os\nos._exit(1)\n", taken=0)
    assert "Kernel died" in error and runs == 1
