"""Sliders for something that trains: a Run button, a progress bar, Stop, and the earlier curves."""

import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import altair as alt
import ipywidgets as widgets
import pandas as pd

from nbsrc.lab import guard
from nbsrc.runs.progress import Report
from nbsrc.views.sliders import (
    COLOURS,
    Grid,
    Spec,
    describe_error,
    draw,
    label,
    live_sliders,
    show_grid,
    show_widget,
    specification,
)
from nbsrc.views.style import caption

Data = Callable[..., pd.DataFrame]


def _named(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {label(value)}" for name, value in settings.items())


def stages(progress: bool | Report, *shares: float) -> list[bool | Report]:
    """Split `progress` among steps that run in turn, so that one bar covers them all.

    `training, scoring = stages(progress, 9, 1)` gives training nine tenths of the bar.
    """
    if not callable(progress):
        return [progress] * len(shares)

    def report(begin: float, end: float, done: int, total: int) -> None:
        progress(round(1000 * (begin + (end - begin) * done / max(total, 1)) / sum(shares)), 1000)

    return [partial(report, *span) for span in pairwise(accumulate(shares, initial=0))]


class Stopped(Exception):
    """The user pressed Stop."""


class Panel(widgets.VBox):
    """Trains on a thread of its own, so that the kernel stays free to hear the Stop button."""

    def __init__(self, data: Data, spec: Spec, grid: Grid, start: Mapping[str, Any]) -> None:
        self.data, self.spec, self.stopping = data, spec, threading.Event()
        self.curves: dict[str, pd.DataFrame] = {}
        self.name, self.retired = "", False  # The latest run's settings, in words.
        self.sliders, self.output = live_sliders(grid, start), widgets.Output()
        self.run = widgets.Button(description="Run", button_style="primary")
        self.stop = widgets.Button(description="Stop", disabled=True)
        self.clear = widgets.Button(description="Clear")
        self.bar, self.status = widgets.FloatProgress(max=1), widgets.Label("Press Run to train.")
        self.run.on_click(self._begin)
        self.stop.on_click(lambda _: self.stopping.set())
        self.clear.on_click(self._forget)
        controls = widgets.HBox([self.run, self.stop, self.clear, self.bar])
        guard.when_outdated(self._retire)
        super().__init__([*self.sliders.values(), controls, self.status, self.output])

    def _begin(self, _button: object) -> None:
        if not self.run.disabled:  # A double click can arrive before the button greys.
            settings = {name: slider.value for name, slider in self.sliders.items()}
            if _named(settings) != self.name:  # Or else it resumes, and the bar with it.
                self.name, self.bar.value = _named(settings), 0
            self.stopping.clear()
            self._busy(True, "Training…")
            self.thread = threading.Thread(target=self._train, args=(settings,), daemon=True)
            self.thread.start()

    def _busy(self, busy: bool, status: str) -> None:
        self.status.value = guard.CHANGED if self.retired else status
        self.stop.disabled, self.clear.disabled = not busy, busy
        self.run.disabled = busy or self.retired

    def _retire(self) -> None:
        self.retired = True
        self.stopping.set()
        self._busy(False, "")

    def _report(self, done: int, total: int) -> None:
        # Each change is a message to the browser, so the bar moves by hundredths.
        self.bar.value = max(self.bar.value, round(done / max(total, 1), 2))
        if self.stopping.is_set():
            raise Stopped

    def _train(self, settings: dict[str, Any]) -> None:
        try:
            self.curves[self.name] = self.data(self._report, **settings).assign(run=self.name)
            status = "Done. Change a slider and run again to compare."
            if len(self.curves) > len(COLOURS):  # No two runs may share a colour.
                del self.curves[next(iter(self.curves))]
                status = f"Done. The chart keeps the last {len(COLOURS)} runs."
            draw(self.output, self.spec, pd.concat(self.curves.values()))
            self.bar.value = 1
        except Stopped:
            status = "Stopped. Run resumes from here."
        except Exception as error:
            status = describe_error(error)
        self._busy(False, status)

    def _forget(self, _button: object) -> None:
        self.curves, self.output.outputs = {}, ()


# The latest panel of each data function. Rerunning a cell hides its old panel, Stop button and all.
_panels: dict[str, Panel] = {}


def _starting_at(stored: Grid, start: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The grid with each starting value in place of the last one, so that it grows no larger."""
    return {
        name: list(values)
        if start.get(name, values[0]) in values
        else sorted([*values[:-1], start[name]])
        for name, values in stored.items()
    }


def _show_stored(data: Data, spec: Spec, stored: Grid, start: Mapping[str, Any]) -> None:
    """Each point of the grid, beside the point that differs from it in the first slider alone."""
    grid = _starting_at(stored, start)
    fixed = {name: value for name, value in start.items() if name not in grid}
    trained, compared = cache(partial(data, False, **fixed)), next(iter(grid))

    def beside_reference(**settings: Any) -> pd.DataFrame:
        chosen = settings[compared]
        references = [
            trained(**settings | {compared: other}).assign(
                run=f"with {_named({compared: other})} instead"
            )
            for other in [value for value in grid[compared] if value != chosen][:1]
        ]
        return pd.concat([*references, trained(**settings).assign(run="the sliders' choice")])

    show_grid(beside_reference, spec, grid, {k: start.get(k, v[-1]) for k, v in grid.items()})


def experiment(
    data: Data,
    view: alt.TopLevelMixin,
    text: str,
    *,
    live: Grid,
    stored: Grid,
    start: Mapping[str, Any] | None = None,
) -> None:
    """Draw `view` of `data(progress, **values)`, which passes `progress` on to `train`.

    `view` tells the curves apart by the column `run`. Sliders begin at `start`. JupyterLab offers
    the `live` values of each. A report has to train at every point of its grid, so it offers the
    fewer `stored` ones. Beside the chosen curve it draws a reference, which differs from it in the
    first slider of `stored` alone.
    """
    spec, start = specification(view), start or {}
    if guard.is_live():
        key = getattr(data, "__qualname__", "")
        if key in _panels:
            _panels[key].stopping.set()
        _panels[key] = Panel(data, spec, live, start)
        show_widget(_panels[key], {"text/markdown": "*Run this cell to get its sliders back.*"})
    else:
        _show_stored(data, spec, stored, start)
    caption(text)


def by_run() -> alt.Color:
    """The colour encoding that tells an experiment's runs apart."""
    legend = alt.Legend(direction="vertical", labelLimit=500, symbolStrokeWidth=5, symbolOpacity=1)
    return alt.Color("run:N", title=None, legend=legend, sort=None)
