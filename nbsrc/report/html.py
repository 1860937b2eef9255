"""Turns cells and their outputs into HTML that needs no network."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from xml.etree.ElementTree import tostring

import jinja2
import pygments
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from nbsrc.experiments.errata import ERRATA

# The kinds of output by which a notebook speaks to the report.
CAPTION = "application/vnd.nbsrc.caption+json"
CLAIMS = "application/vnd.nbsrc.claims+json"
FINDING = "application/vnd.nbsrc.finding+json"
VEGA_LITE = "application/vnd.vegalite.v5+json"
WIDGET = "application/vnd.jupyter.widget-view+json"

# The one piece of HTML that Markdown may hold, such as an exercise's solution.
_FOLDED = re.compile(r"^<details>\s*<summary>(.*?)</summary>(.*?)^</details>", re.M | re.S)
_VERDICTS = {"not_run": "not run"}
_ERRATUM_VERDICTS = {"differs": "confirmed", "agrees": "not confirmed"}


def _mathml(latex: str, options: dict[str, Any]) -> str:
    """MathML, which browsers typeset themselves. An equation's \\tag stands beside it."""
    body, *tag = re.split(r"\\tag\{([^}]*)\}", latex)
    body = (body + "".join(tag[1:])).replace("{aligned}", "{align*}")
    body = re.sub(r"(\\math(?:bb|bf|cal|frak|rm|sf))\s+(\w)", r"\1{\2}", body)
    body = re.sub(r"\\[lr]Vert", r"\\|", body)  # These would stretch to the whole line's height.
    try:
        tree = convert_to_element(body, display="block" if options["display_mode"] else "inline")
    except Exception:  # The converter has no one class for its errors.
        return str(Markup("<code>{}</code>").format(latex))
    # Its symbols are character references. Its own `convert` would unescape all else with them.
    math = tostring(tree, encoding="unicode").replace("&amp;#x", "&#x")
    math = re.sub(r' href="[^"]*"', "", math)
    math = math.replace("<mi>&#x0007E;</mi>", "<mo>&#x0223C;</mo>")  # \sim is a relation.
    # Firefox would space the bars of a norm as if they were relations.
    math = re.sub(r"<mo([^>]*>&#x0(?:2016|007C);)", r'<mo lspace="0" rspace="0"\1', math)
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


def highlight(code: str) -> Markup:
    """Python, coloured."""
    return Markup(pygments.highlight(code, PythonLexer(), HtmlFormatter()))


def _fence(code: str, language: str, _attributes: str) -> str:
    """A fenced block's content, or nothing to have it shown as plain text."""
    if language not in ("python", "py"):
        return ""
    return pygments.highlight(code, PythonLexer(), HtmlFormatter(nowrap=True))


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _fence}).enable("table")
    return parser.use(dollarmath_plugin, renderer=_mathml, double_inline=True, allow_labels=False)


@cache
def _phrase_parser() -> MarkdownIt:
    parser = MarkdownIt("zero").enable("backticks")
    return parser.use(dollarmath_plugin, renderer=_mathml, allow_labels=False, allow_space=False)


def _close_up(html: str) -> str:
    """Keep punctuation on the line of the mathematics that it follows."""
    return re.sub(r"(</math>)(</span>)([.,;:)]+)", r"\1\3\2", html)


def markdown(text: str) -> Markup:
    """Markdown with $mathematics$. HTML in it stays text; links to notebooks go to their pages."""
    if folded := _FOLDED.search(text):
        block = Markup('<details class="solution"><summary>{}</summary>\n{}</details>\n')
        inside = block.format(phrase(folded[1]), markdown(folded[2]))
        return markdown(text[: folded.start()]) + inside + markdown(text[folded.end() :])
    html = _close_up(_parser().render(text))
    html = html.replace("<table>", '<div class="wide"><table>')
    html = html.replace("</table>", "</table></div>")
    return Markup(re.sub(r'(href="[^":]*)\.ipynb', r"\1.html", html))


def phrase(text: str) -> Markup:
    """A line with $mathematics$ and `code`. All else in it stays text."""
    return Markup(_close_up(_phrase_parser().renderInline(text)))


def verdict(claim: Mapping[str, Any]) -> str:
    """A claim's verdict in words. Where the printed form differs, an erratum is confirmed."""
    words = _VERDICTS | (_ERRATUM_VERDICTS if claim["id"] in ERRATA else {})
    return words.get(claim["verdict"], claim["verdict"])


@cache
def templates() -> jinja2.Environment:
    """The report's templates, which escape whatever they are given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbsrc.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (highlight, markdown, phrase, verdict)}
    return environment


def claims_table(claims: Iterable[Mapping[str, Any]]) -> str:
    """Claims as a list that unfolds to their numbers, the same in a notebook and in the report."""
    return templates().get_template("claims.html").render(claims=claims)
