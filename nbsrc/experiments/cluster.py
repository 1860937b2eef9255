"""A pool on a Dask cluster. It checks the workers first, and notices when they are gone."""

import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from nbsrc.code_digest import CORE_DIGEST, digest_if_readable
from nbsrc.experiments.jobs import WATCH
from nbsrc.experiments.pools import Job, Pool, Results, attempt, users_code
from nbsrc.parameters import BadInput
from nbsrc.runs.folder import provenance
from nbsrc.runs.progress import duration
from nbsrc.runs.recipe import Recipe

ANSWER_WITHIN = 30  # Seconds. A scheduler that is silent for longer counts as lost.
RESUME = "The work so far is kept, and the same sweep resumes it."


def _portable(job: Job) -> Job:
    """The job as bytes, with the user's functions and classes inside, where Dask might send names.

    The scheduler unpacks what it is given. From this it imports nothing, so it stays responsive.
    """
    content = cloudpickle.dumps(job)
    return lambda: cloudpickle.loads(content)()


def _while_wanted(job: Job) -> Any:
    """Run a job on a worker, and stop it if its sweep ends. Dask cannot stop a running task."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def watch(*_: int) -> None:
        if task.state == "cancelled" or worker.status.name in ("closing", "closed"):
            raise InterruptedError("The sweep that wanted this job has ended.")

    context = copy_context()
    context.run(WATCH.set, watch)
    return context.run(job)


def _view(marker: Path, recipes: list[Recipe]) -> dict[str, Any]:
    """What a process sees of the things that all workers must share."""
    learners = [recipe.learner() for recipe in recipes]
    return {
        f"the folder {marker.parent}": marker.exists(),
        "package versions": provenance()["packages"],
        "nbsrc's code": CORE_DIGEST,
        "your own code, as this process has loaded it": digest_if_readable(users_code(recipes)),
        "data": [(learner.problem.name, learner.problem.digest()) for learner in learners],
    }


def _check_workers(client: Any, out: Path, recipes: list[Recipe]) -> None:
    """Refuse workers that do not share our folder, code and data."""
    marker = out / f".shared-{uuid.uuid4().hex}"
    look = partial(
        _view, marker, list({(id(r.problem), r.users_code): r for r in recipes}.values())
    )
    marker.touch()
    try:
        ours, views = look(), client.run(_portable(look), on_error="return")
    finally:
        marker.unlink()
    for worker, view in views.items():
        if isinstance(view, Exception):
            raise BadInput(f"The worker {worker} cannot run this sweep: {view}")
        for what in ours:
            if view[what] != ours[what]:
                raise BadInput(
                    f"The worker {worker} must share {what}: here {ours[what]}, there {view[what]}."
                )


def _lost(address: str) -> BadInput:
    return BadInput(f"The connection to the Dask scheduler at {address} was lost. {RESUME}")


def _threads(client: Any, address: str) -> int:
    """How many jobs the cluster can run at once just now."""
    try:
        return sum(client.sync(client.scheduler.ncores, callback_timeout=ANSWER_WITHIN).values())
    except Exception as error:  # Dask's error depends on how far the client has closed.
        raise _lost(address) from error


def _run(client: Any, address: str, patience: float, jobs: dict[int, Job]) -> Results:
    _threads(client, address)
    executor, idle_since = client.get_executor(pure=False), None
    futures = {
        executor.submit(_portable(partial(_while_wanted, job))): k for k, job in jobs.items()
    }
    while futures:
        for future in wait(futures, timeout=1, return_when=FIRST_COMPLETED).done:
            if future.cancelled():
                raise _lost(address)
            yield futures.pop(future), attempt(future.result)
        if not futures or _threads(client, address):
            idle_since = None
        elif idle_since is None:
            idle_since = time.monotonic()
            waiting = f"Waiting up to {duration(patience)} for one."
            print(f"The scheduler at {address} has no workers. {waiting}", file=sys.stderr)
        elif time.monotonic() - idle_since > patience:
            raise BadInput(
                f"The scheduler at {address} has had no workers for {duration(patience)}. "
                f"{RESUME} To wait longer, raise patience."
            )


@contextmanager
def dask(address: str, out: Path, recipes: list[Recipe], patience: float) -> Iterator[Pool]:
    """A running Dask cluster. It may be without workers for `patience` seconds at a time."""
    try:
        from distributed import Client
    except ImportError:
        raise BadInput('A scheduler needs Dask: pip install ".[cluster]" in the project.') from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"No Dask scheduler answers at {address}: {error}") from None
    with client:  # When it closes, the scheduler cancels the jobs that are left.
        if not (width := _threads(client, address)):
            raise BadInput(f"The scheduler at {address} has no workers yet. Start some first.")
        _check_workers(client, out, recipes)
        yield Pool(partial(_run, client, address, patience), width)
