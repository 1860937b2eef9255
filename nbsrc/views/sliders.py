"""Charts with sliders. One function supplies the data, with a kernel or without.

In JupyterLab, ipywidgets sliders call that function. Under papermill nobody can move them, so the
function is called at every point of the sliders' grid, and Altair sliders select among those
computed points.
"""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import altair as alt
import ipywidgets as widgets
import pandas as pd
from IPython import get_ipython
from IPython.display import display

from nbsrc.report.html import VEGA_LITE
from nbsrc.views.style import METHODS, PALETTE, caption

Grid = Mapping[str, Sequence[Any]]
Spec = dict[str, Any]

_FRAME = alt.NamedData(name="frame")


def chart(**properties: Any) -> alt.Chart:
    """A chart of whatever the data function returns. Its encodings must name types: 'loss:Q'."""
    return alt.Chart(_FRAME, width=320, height=240).properties(**properties)


def method_colours(*methods: str) -> alt.Scale:
    """The colour scale for a column of these methods' names in prose."""
    names, colours, _ = zip(*(METHODS[method] for method in methods), strict=True)
    return alt.Scale(domain=names, range=colours)


def is_live() -> bool:
    """Whether a person is at this kernel. JupyterLab lets cells ask for input; papermill won't."""
    shell = get_ipython()
    return hasattr(shell, "kernel") and bool(shell.get_parent()["content"].get("allow_stdin"))


def label(value: Any) -> str:
    """A slider's value as it is shown."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def specification(view: alt.TopLevelMixin) -> Spec:
    """The chart as Vega-Lite 5, which JupyterLab draws. Its parts inherit one data set."""

    def inherit(node: Spec) -> Spec:
        return {k: v for k, v in node.items() if (k, v) != ("data", {"name": "frame"})}

    spec = json.loads(view.to_json(), object_hook=inherit)
    spec["$schema"] = "https://vega.github.io/schema/vega-lite/v5.json"
    spec["config"] = {
        "range": {"category": list(PALETTE)},
        "title": {"anchor": "start"},
        "axis": {"gridOpacity": 0.4},
    }
    return spec


def filled(spec: Spec, frame: pd.DataFrame) -> Spec:
    """The display bundle of a chart with its data."""
    # CSV names each column once, which keeps a large grid small.
    numeric = dict.fromkeys(map(str, frame.select_dtypes("number")), "number")
    flags = dict.fromkeys(map(str, frame.select_dtypes("bool")), "boolean")
    values = frame.to_csv(index=False, float_format="%.5g", lineterminator="\n")
    data = {"values": values, "format": {"type": "csv", "parse": numeric | flags}}
    return {VEGA_LITE: spec | {"data": data}, "text/plain": "A chart; open it in JupyterLab."}


def draw(output: widgets.Output, spec: Spec, frame: pd.DataFrame) -> None:
    """Replace what `output` shows. Unlike `with output:`, this is safe from any thread."""
    output.outputs = ({"output_type": "display_data", "data": filled(spec, frame), "metadata": {}},)


def including(grid: Grid, start: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The grid with each starting value on its slider."""
    return {
        name: list(values)
        if name not in start or start[name] in list(values)
        else sorted([*values, start[name]])
        for name, values in grid.items()
    }


def live_sliders(grid: Grid, start: Mapping[str, Any]) -> dict[str, widgets.SelectionSlider]:
    """An ipywidgets slider for each name."""
    return {
        name: widgets.SelectionSlider(
            options=[(label(value), value) for value in values],
            value=start.get(name, values[0]),
            description=name,
            continuous_update=False,
        )
        for name, values in including(grid, start).items()
    }


def show_grid(
    data: Callable[..., pd.DataFrame], spec: Spec, grid: Grid, start: Mapping[str, Any]
) -> None:
    """Compute every point of the grid, and show the chart with sliders that select one."""
    axes = including(grid, start)
    frames = []
    for point in itertools.product(*map(enumerate, axes.values())):
        settings = {name: value for name, (_, value) in zip(axes, point, strict=True)}
        frames.append(data(**settings).assign(_point="/".join(str(i) for i, _ in point)))
    labels = {name: [label(value) for value in values] for name, values in axes.items()}
    sliders = [
        alt.param(
            name=f"{name}_step",
            value=values.index(start.get(name, values[0])),
            bind=alt.binding_range(min=0, max=len(values) - 1, step=1, name=name),
        ).param.to_dict()
        for name, values in axes.items()
    ]
    chosen = " + '/' + ".join(f"{name}_step" for name in axes)
    shown = " + ', ' + ".join(
        f"'{name} = ' + {json.dumps(labels[name])}[{name}_step]" for name in axes
    )
    title = next((part["title"] for part in [spec, *spec.get("layer", [])] if "title" in part), " ")
    spec = spec | {
        "params": [*spec.get("params", []), *sliders],
        "transform": [{"filter": f"datum._point == {chosen}"}, *spec.get("transform", [])],
        "title": {"text": title, "subtitle": {"expr": shown}},
        "usermeta": {"sliders": labels},
    }
    display(filled(spec, pd.concat(frames)), raw=True)


def explore(
    data: Callable[..., pd.DataFrame],
    view: alt.TopLevelMixin,
    text: str,
    *,
    start: Mapping[str, Any] | None = None,
    **grid: Sequence[Any],
) -> None:
    """Draw `view` of `data(**values)`, with a slider for each keyword and the caption `text`.

    For what is quick to compute: the chart follows the sliders at once. Build `view` from
    `chart()`. Sliders begin at `start`, or else at their first values.
    """
    spec, start = specification(view), start or {}
    if is_live():
        sliders, output = live_sliders(grid, start), widgets.Output()

        def redraw(_change: object = None) -> None:
            draw(output, spec, data(**{name: slider.value for name, slider in sliders.items()}))

        for slider in sliders.values():
            slider.observe(redraw, "value")
        redraw()
        display(widgets.VBox([*sliders.values(), output]))
    else:
        show_grid(data, spec, grid, start)
    caption(text)
