"""Turns cells and their outputs into HTML that needs no network."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import jinja2
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

# The kinds of output by which a notebook speaks to the report.
CAPTION = "application/vnd.nbsrc.caption+json"
CLAIMS = "application/vnd.nbsrc.claims+json"
FINDING = "application/vnd.nbsrc.finding+json"
VEGA_LITE = "application/vnd.vegalite.v5+json"


def _mathml(latex: str, options: dict[str, Any]) -> str:
    """MathML, which browsers typeset themselves. An equation's \\tag stands beside it."""
    body, *tag = re.split(r"\\tag\{([^}]*)\}", latex)
    body = (body + "".join(tag[1:])).replace("{aligned}", "{align*}")
    body = re.sub(r"(\\math(?:bb|bf|cal|frak|rm|sf))\s+(\w)", r"\1{\2}", body)
    body = re.sub(r"\\[lr]Vert", r"\\|", body)  # These would stretch to the whole line's height.
    math = convert(body, display="block" if options["display_mode"] else "inline")
    math = math.replace("<mi>&#x0007E;</mi>", "<mo>&#x0223C;</mo>")  # \sim is a relation.
    # Browsers place the accent and operator forms of ^, ~ and * well, and the ASCII ones badly.
    for plain, typeset in {"0005E": "002C6", "0007E": "002DC", "0002A": "02217"}.items():
        math = math.replace(f"&#x{plain};", f"&#x{typeset};")
    math = re.sub(
        r"<mi>(sin|cos|tan|exp|log|ln)</mi>", r'<mo lspace=".17em" rspace=".1em">\1</mo>', math
    )
    math = re.sub(
        r"<mi>(?=&#x003[9A])", '<mi mathvariant="normal">', math
    )  # Upright Greek capitals.
    math = re.sub(r"<mi>(&#x000B1;|&#x02AA[EF];|&#x02AB0;)</mi>", r"<mo>\1</mo>", math)  # ±, ⪯, ⪰
    return math + (str(Markup('<span class="tag">({})</span>').format(tag[0])) if tag else "")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").use(anchors_plugin)
    return parser.use(dollarmath_plugin, renderer=_mathml, double_inline=True, allow_labels=False)


def markdown(text: str) -> Markup:
    """Markdown with $mathematics$. HTML in it stays text; links to notebooks go to their pages."""
    html = _parser().render(text)
    # Punctuation after inline mathematics stays on its line.
    html = re.sub(r"(</math>)(</span>)([.,;:)]+)", r"\1\3\2", html)
    return Markup(re.sub(r'(href="[^":]*)\.ipynb', r"\1.html", html))


@cache
def templates() -> jinja2.Environment:
    """The report's templates, which escape whatever they are given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbsrc.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["markdown"] = markdown
    environment.globals |= {"CAPTION": CAPTION, "FINDING": FINDING, "VEGA_LITE": VEGA_LITE}
    return environment


def claims_table(claims: Iterable[Mapping[str, Any]]) -> str:
    """Claims as a table, the same in a notebook and in the index."""
    return templates().get_template("claims.html").render(claims=claims)
