"""What opens the index and the README: two questions, and the findings that answer them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A result in a headline, a paragraph of Markdown and a figure.

    `name` names its anchor and its figure's file. `basis` says which runs it rests on, and
    `notebook` where to read more. `plotted` is a digest of the numbers and words in the figure,
    which unlike the PNG is the same on every machine.
    """

    name: str
    headline: str
    text: str
    basis: str
    notebook: str
    png: bytes
    alt: str
    plotted: str


@dataclass(frozen=True)
class Question:
    """A paper's question. Its first finding is the short answer, and the others back it up."""

    words: str
    paper: str
    findings: list[Finding]
