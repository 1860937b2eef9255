"""Where a sweep's jobs run: in this process, or in local worker processes. See `cluster` too."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from loky import BrokenProcessPool

from nbsrc.code_digest import is_the_same_in
from nbsrc.machine import processes
from nbsrc.runs.recipe import Recipe

Job = Callable[[], Any]
Results = Iterator[tuple[int, Any]]
"""Each job's index with what it returned or raised, as the jobs end."""


class Pool(NamedTuple):
    """A way to run numbered jobs, and how many it runs at once."""

    run: Callable[[dict[int, Job]], Results]
    width: int


def attempt(job: Job) -> Any:
    try:
        return job()
    except Exception as error:  # Reported in the table; it must spare the other jobs.
        return error


HERE = Pool(lambda jobs: ((index, attempt(job)) for index, job in jobs.items()), 1)


def users_code(recipes: Iterable[Recipe]) -> list[object]:
    """The user's problems, methods and models, once each."""
    return list({r.users_code: r.users_objects for r in recipes if r.users_code}.values())


def _on(executor: Executor, jobs: dict[int, Job]) -> Results:
    futures = {executor.submit(job): index for index, job in jobs.items()}
    return ((futures[future], attempt(future.result)) for future in as_completed(futures))


@contextmanager
def local(workers: int, recipes: Iterable[Recipe] = ()) -> Iterator[Pool]:
    """This process alone, or a loky pool that outlives the death of a worker."""
    if workers == 1:
        yield HERE
        return
    with ExitStack() as stack:
        executor = stack.enter_context(processes(workers))
        if (users := users_code(recipes)) and not is_the_same_in(executor, users):
            yield HERE
            return

        def run(jobs: dict[int, Job]) -> Results:
            nonlocal executor
            left, deaths = dict(jobs), 0
            while left:
                try:
                    for index, result in _on(executor, dict(left)):
                        if isinstance(result, BrokenProcessPool):
                            continue
                        del left[index]
                        yield index, result
                except BrokenProcessPool:  # It broke while jobs were being submitted.
                    pass
                if left:
                    # One death breaks the whole pool. If it recurs, the jobs that were running
                    # go alone, so that only the one that kills its worker is reported.
                    deaths += 1
                    for index in list(left)[: workers if deaths > 1 else 0]:
                        with processes(1) as alone:
                            yield from _on(alone, {index: left.pop(index)})
                    executor = stack.enter_context(processes(workers))

        yield Pool(run, workers)
