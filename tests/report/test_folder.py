"""A report's folder loses no file of the user's and no result. These tests start no kernel."""

import errno
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook, new_output

from nbsrc.parameters import BadInput
from nbsrc.report import site
from nbsrc.report.catalog import Notebook
from nbsrc.report.page import Page

pytestmark = pytest.mark.usefixtures("nbsrc")
OUT = Path("out")


def page(name="tiny", code="v1", error="", **parameters):
    """A run whose output tells what it was."""
    said = f"answer({name} {code} {sorted(parameters.items())})".replace("'", "")
    cell = new_code_cell(
        "print(answer)", outputs=[new_output("stream", text="" if error else said)]
    )
    shown = {key: str(value) for key, value in parameters.items()}
    return Page(
        name, name, shown, str(shown), code, 1.0, error, executed=new_notebook(cells=[cell])
    )


def answer(page):
    return page.cells[0].outputs[0].text


def run(page, out=OUT):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site, "execute", lambda *_, **__: page)
        return site.run_one(Notebook(page.name, Path("unread.ipynb")), {}, out)


def report(*pages, out=OUT):
    return site.publish([replace(page, in_report=True) for page in pages], [], "", "quick", out)


def files(out=OUT):
    paths = (path for path in out.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def text(name):
    return (OUT / name).read_text(encoding="utf-8")


def test_runs_with_other_parameters_are_kept_listed_and_compared():
    first, second = run(page(alpha=0.25)), run(page(alpha=0.75))
    assert (first.stem, second.stem) == ("tiny", "tiny-alpha=0.75")
    for own in (first, second):
        assert answer(own) in text(f"{own.stem}.html")
        assert answer(own) in text(f"{own.stem}.ipynb")
        assert f"<code>{own.label}</code>" in text(f"{own.stem}.html").partition("<details")[0]
        assert answer(own) in text("compare/tiny.html")
        assert f'href="{own.stem}.html"' in unquote(text("index.html"))
    assert 'href="compare/tiny.html"' in text("your-runs.html")


def test_the_same_run_again_adds_no_page():
    for _ in range(2):
        report(page(), page("other"))
        run(page(alpha=0.5))
    assert sorted(path.stem for path in OUT.glob("*.ipynb")) == ["other", "tiny", "tiny-alpha=0.5"]


def test_an_edited_notebook_keeps_its_address_and_its_earlier_result():
    old, middle = run(page(code="v1")), run(page(code="v2"))
    new = run(replace(page(code="v3"), code="v2"))  # The code is the same, but not its data.
    assert answer(new) in text("tiny.html")
    assert answer(old) in text("tiny-default.html")
    assert answer(middle) in text("tiny-default-2.html")
    assert 'href="tiny-default.ipynb"' in text("tiny-default.html")


@pytest.mark.parametrize("own", [page(), page(alpha=1), page(error="no"), page("index")], ids=repr)
def test_a_run_leaves_every_file_of_a_report_as_it_was(own):
    report(page(), page("other"))
    before = files()
    run(own)
    changed = {name for name, content in before.items() if files()[name] != content}
    assert changed <= {"your-runs.html", ".nbsrc-report.json"}


@pytest.mark.parametrize(
    "name",
    [
        *("index.html", "claims.json", "your-runs.html", "tiny.html", "tiny.ipynb"),
        *("assets/report.css", "assets", "index.html/inside"),
    ],
)
@pytest.mark.parametrize("edited", [False, True])
def test_a_report_refuses_to_replace_a_file_of_the_users(name, edited):
    if edited and "." in name.rpartition("/")[2]:
        report(page())
    (OUT / name).parent.mkdir(parents=True, exist_ok=True)
    (OUT / name).write_text("mine")
    before = files()
    with pytest.raises(BadInput, match=re.escape(name.removesuffix("/inside"))):
        report(page(code="v2"))
    assert files() == before


@pytest.mark.parametrize("name", ["index.html", "tiny.html", "tiny.ipynb"])
def test_a_run_writes_beside_a_file_of_the_users(name):
    run(page())
    (OUT / name).write_text("mine")
    again = run(page())
    assert text(name) == "mine"
    assert answer(again) in text(f"{again.stem}.html")


def test_a_full_disk_at_any_file_leaves_the_report_whole(monkeypatch):
    report(page())
    before, written = files(), []

    def fill_up(_):
        written.append(1)
        if len(written) > room:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    for room in range(12):  # noqa: B007 (fill_up reads it)
        written.clear()
        with pytest.raises(OSError, match="No space"):
            report(page(code="v2"))
        assert files() == before


def test_a_damaged_record_is_named():
    report(page())
    (OUT / ".nbsrc-report.json").write_text("{")
    with pytest.raises(BadInput, match=r"\.nbsrc-report\.json is damaged"):
        run(page())


STEPS = st.tuples(
    st.sampled_from([run, report]),
    st.builds(
        page,
        name=st.sampled_from(["tiny", "index", "sub/tiny", "compare/tiny"]),
        code=st.sampled_from(["v1", "v2"]),
        error=st.sampled_from(["", "", "refused"]),
        alpha=st.sampled_from([0.5, "../a b", "../a_b"]),
    ),
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, min_size=3, max_size=6))
def test_no_order_of_commands_loses_a_result_or_breaks_a_link(tmp_path_factory, steps):
    out = tmp_path_factory.mktemp("out")
    for command, own in steps:
        command(own, out=out)
    listed = json.loads((out / ".nbsrc-report.json").read_bytes())["pages"]
    for ending in ("html", "ipynb"):
        kept = "".join((out / f"{p['stem']}.{ending}").read_text(encoding="utf-8") for p in listed)
        assert all(answer(own) in kept for _, own in steps)
    for file in out.rglob("*.html"):
        for link in re.findall(r'(?:href|src)="([^":#]+)["#]', file.read_text(encoding="utf-8")):
            assert (file.parent / unquote(link)).exists(), (file, link)
