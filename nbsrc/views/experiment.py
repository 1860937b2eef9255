"""Sliders for something that trains: a Run button, a progress bar, Stop, and the earlier curves."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import altair as alt
import ipywidgets as widgets
import pandas as pd
from IPython.display import display

from nbsrc.views.sliders import (
    Grid,
    Spec,
    draw,
    is_live,
    label,
    live_sliders,
    show_grid,
    specification,
)
from nbsrc.views.style import caption

Data = Callable[..., pd.DataFrame]


def _named(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {label(value)}" for name, value in settings.items())


class Stopped(Exception):
    """The user pressed Stop."""


class Panel(widgets.VBox):
    """Trains on a thread of its own, so that the kernel stays free to hear the Stop button."""

    def __init__(self, data: Data, spec: Spec, grid: Grid, start: Mapping[str, Any]) -> None:
        self.data, self.spec, self.stopping = data, spec, threading.Event()
        self.curves: dict[str, pd.DataFrame] = {}
        self.sliders, self.output = live_sliders(grid, start), widgets.Output()
        self.run = widgets.Button(description="Run", button_style="primary")
        self.stop = widgets.Button(description="Stop", disabled=True)
        self.clear = widgets.Button(description="Clear")
        self.bar, self.status = widgets.FloatProgress(max=1), widgets.Label("Press Run to train.")
        self.run.on_click(self._begin)
        self.stop.on_click(lambda _: self.stopping.set())
        self.clear.on_click(self._forget)
        controls = widgets.HBox([self.run, self.stop, self.clear, self.bar])
        super().__init__([*self.sliders.values(), controls, self.status, self.output])

    def _begin(self, _button: object) -> None:
        if not self.run.disabled:  # A double click can arrive before the button greys.
            self.stopping.clear()
            self._busy(True, "Training…")
            settings = {name: slider.value for name, slider in self.sliders.items()}
            self.thread = threading.Thread(target=self._train, args=(settings,), daemon=True)
            self.thread.start()

    def _busy(self, busy: bool, status: str) -> None:
        self.status.value, self.bar.value = status, 0
        self.stop.disabled, self.clear.disabled, self.run.disabled = not busy, busy, busy

    def _report(self, done: int, total: int) -> None:
        self.bar.value = round(done / total, 2)  # Each change is a message to the browser.
        if self.stopping.is_set():
            raise Stopped

    def _train(self, settings: dict[str, Any]) -> None:
        name = _named(settings)
        try:
            self.curves[name] = self.data(self._report, **settings).assign(run=name)
            draw(self.output, self.spec, pd.concat(self.curves.values()))
            status = "Done. Change a slider and run again to compare."
        except Stopped:
            status = "Stopped. Run resumes from here."
        except Exception as error:  # A thread's traceback would be lost in the kernel's log.
            status = f"{type(error).__name__}: {error}"
        self._busy(False, status)

    def _forget(self, _button: object) -> None:
        self.curves, self.output.outputs = {}, ()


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

    `view` tells the curves apart by the column `run`. JupyterLab offers the `live` values of each
    slider. A report has to train at every point of its grid, so it offers the fewer `stored`
    ones, and keeps the curve of their first values for comparison.
    """
    spec = specification(view)
    if is_live():
        display(Panel(data, spec, live, start or {}))
    else:
        quiet, first = partial(data, False), {name: values[0] for name, values in stored.items()}
        reference = quiet(**first).assign(run=_named(first))

        def beside_reference(**settings: Any) -> pd.DataFrame:
            return pd.concat([reference, quiet(**settings).assign(run="the sliders' choice")])

        show_grid(beside_reference, spec, stored, {k: values[-1] for k, values in stored.items()})
    caption(text)


def by_run() -> alt.Color:
    """The colour encoding that tells an experiment's runs apart."""
    legend = alt.Legend(orient="bottom", direction="vertical", labelLimit=500)
    return alt.Color("run:N", title=None, legend=legend, sort=None)
