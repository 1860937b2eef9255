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
from IPython.display import display

from nbsrc.lab import guard
from nbsrc.lab.saving import WIDGET
from nbsrc.report.html import VEGA_LITE
from nbsrc.views.style import METHODS, PALETTE, caption

Grid = Mapping[str, Sequence[Any]]
Spec = dict[str, Any]

# A chart's colours: the figures' palette, then black, wine and olive.
COLOURS = (*PALETTE[:-1], "#000000", "#882255", "#999933", PALETTE[-1])

# A chart is a white card, as a figure is. JupyterLab's dark theme would hide black and grey marks,
# so this sets every colour that the theme does.
_INK = {"fill": "#222222"}
_CONFIG = {
    "background": "white",
    "range": {"category": list(COLOURS)},
    "title": {"anchor": "start", "color": "#222222", "subtitleColor": "#222222"},
    "style": {"guide-label": _INK, "guide-title": _INK},
    "view": {"stroke": "#dddddd"},
    "axis": {"gridColor": "#f0f0f0", "domainColor": "#888888", "tickColor": "#888888"},
    "legend": {"orient": "bottom"},  # Beside the chart, it would not fit on a phone.
}
_FRAME = alt.NamedData(name="frame")


def chart(**properties: Any) -> alt.Chart:
    """A chart of whatever the data function returns. Its encodings must name types: 'loss:Q'."""
    return alt.Chart(_FRAME, width=300, height=240).properties(**properties)


def method_colours(*methods: str) -> alt.Scale:
    """The colour scale for a column of these methods' names in prose."""
    names, colours, _ = zip(*(METHODS[method] for method in methods), strict=True)
    return alt.Scale(domain=names, range=colours)


def label(value: Any) -> str:
    """A slider's value as it is shown."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def _stacked(node: Spec) -> Spec:
    """Says that an area chart is stacked. The report assumes so, and JupyterLab does not."""
    mark, channels = node.get("mark"), node.get("encoding", {})
    kind = mark["type"] if isinstance(mark, dict) else mark
    plain = not {"x2", "y2"} & channels.keys() and "stack" not in channels.get("x", {})
    if kind == "area" and plain and channels.get("y", {}).get("type") == "quantitative":
        channels["y"].setdefault("stack", "zero")
    return node


def specification(view: alt.TopLevelMixin) -> Spec:
    """The chart as Vega-Lite 5, which JupyterLab draws. Its parts inherit one data set."""

    def inherit(node: Spec) -> Spec:
        return _stacked({k: v for k, v in node.items() if (k, v) != ("data", {"name": "frame"})})

    spec = json.loads(view.to_json(), object_hook=inherit)
    spec["$schema"] = "https://vega.github.io/schema/vega-lite/v5.json"
    return spec | {"config": _CONFIG}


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


def show_widget(widget: widgets.Widget, still: Spec) -> None:
    """Show `widget`. A saved notebook reopens without its kernel, and shows the bundle `still`."""
    display(still | {WIDGET: widget._repr_mimebundle_()[WIDGET]}, raw=True)


def describe_error(error: Exception) -> str:
    """An error as one line. A widget must show it, or it would be lost in the kernel's log."""
    return f"{type(error).__name__}: {error}"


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


class Explorer(widgets.VBox):
    """Sliders above a chart that follows them."""

    def __init__(
        self, data: Callable[..., pd.DataFrame], spec: Spec, grid: Grid, start: Mapping[str, Any]
    ) -> None:
        self.data, self.spec, self.sliders = data, spec, live_sliders(grid, start)
        self.status, self.output = widgets.Label(), widgets.Output()
        self._draw()
        for slider in self.sliders.values():
            slider.observe(self._follow, "value")
        guard.when_outdated(self._retire)
        super().__init__([*self.sliders.values(), self.status, self.output])

    def _draw(self) -> None:
        settings = {name: slider.value for name, slider in self.sliders.items()}
        draw(self.output, self.spec, self.data(**settings))

    def _follow(self, _change: object) -> None:
        try:
            self._draw()
            self.status.value = ""
        except Exception as error:  # The last chart must not pass for these values'.
            self.status.value, self.output.outputs = describe_error(error), ()

    def _retire(self) -> None:
        for slider in self.sliders.values():
            slider.disabled = True
        self.status.value = guard.CHANGED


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
    if guard.is_live():
        explorer = Explorer(data, spec, grid, start)
        show_widget(explorer, explorer.output.outputs[0]["data"])
    else:
        show_grid(data, spec, grid, start)
    caption(text)
