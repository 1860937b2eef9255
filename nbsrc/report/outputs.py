"""A code cell's outputs as HTML. A caption joins the figure, table or chart that it follows."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from nbsrc.report.html import CAPTION, CLAIMS, VEGA_LITE, WIDGET, markdown

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/svg+xml")


def _plain(text: str, kind: str = "printed") -> Markup:
    """Text from a terminal, without its colour codes."""
    return Markup('<pre class="{}">{}</pre>').format(
        kind, re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text)
    )


def _image(kind: str, content: str) -> Markup:
    encoded = base64.b64encode(content.encode()).decode() if "svg" in kind else content
    tag = '<div class="picture"><img alt="A figure" src="data:{};base64,{}"></div>'
    return Markup(tag).format(kind, encoded)


def _output(output: Any) -> Markup:
    data = output.get("data", {})
    if output.output_type == "error":
        return _plain("\n".join(output.traceback), "failed")
    if output.output_type == "stream":
        return _plain(output.text)
    if WIDGET in data or CLAIMS in data:  # A widget needs its kernel. The page lists the claims.
        return Markup()
    if VEGA_LITE in data:
        chart = '<div class="chart"><script type="application/json">{}</script></div>'
        return Markup(chart).format(htmlsafe_json_dumps(data[VEGA_LITE]))
    if kind := next((kind for kind in IMAGES if kind in data), None):
        return _image(kind, data[kind])
    if text := data.get("text/markdown") or data.get("text/latex"):
        return markdown(text)
    if "text/html" in data:
        return Markup('<div class="wide">{}</div>').format(Markup(data["text/html"]))
    return _plain(data["text/plain"]) if "text/plain" in data else Markup()


def outputs(cell: Any) -> Iterator[Markup]:
    """Each thing that the cell showed."""
    shown = list(cell.get("outputs", []))
    while shown:
        html = _output(shown.pop(0))
        if shown and CAPTION in shown[0].get("data", {}):
            figure = Markup("<figure>{}<figcaption>{}</figcaption></figure>")
            html = figure.format(html, _output(shown.pop(0)))
        if html:
            yield html
