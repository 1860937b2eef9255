import re
from pathlib import Path

import pytest

import nbsrc

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["training", "meta-rl", "your-own-problem"])
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    small = {"preset": "smoke", "iterations": 1, "workers": 1}
    for name, more in [("train", small), ("compare", small | {"seeds": 2})]:
        real = getattr(nbsrc, name)
        monkeypatch.setattr(nbsrc, name, lambda *a, f=real, m=more, **k: f(*a, **k | m))
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert {nbsrc.load(path).status for path in (tmp_path / "runs").iterdir()} == {"finished"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
