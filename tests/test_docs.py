import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nbsrc

ROOT = Path(__file__).parents[1]


def readers_own(folder):
    """The data that the examples take for granted."""
    rng = np.random.default_rng(0)
    photos = [f"photos/{t}/{t}{c}/{k}.png" for t, c, k in np.ndindex(3, 5, 12)]
    for name in [*photos, "oak1.jpg", "oak2.jpg", "elm1.jpg", "leaf.jpg"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(folder / name)
    frame = pd.DataFrame(rng.normal(size=(90, 2)), columns=["x", "y"]).assign(site=[*"abc"] * 30)
    return {"frame": frame, "labelled_rows": frame[:15:3], "other_rows": frame[15::3]}


@pytest.mark.parametrize(
    "page",
    [
        "training",
        "meta-rl",
        "your-own-problem",
        "your-own-method",
        "tables",
        "images",
        "models",
        "environments",
    ],
)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    small = {"preset": "smoke", "iterations": 1, "workers": 1}
    for name, more in [("train", small), ("compare", small | {"seeds": 2})]:
        real = getattr(nbsrc, name)
        monkeypatch.setattr(nbsrc, name, lambda *a, f=real, m=more, **k: f(*a, **k | m))
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    offline = [code for code in examples if '"omniglot"' not in code]  # That one may download.
    exec("\n".join(offline), {"nbsrc": nbsrc, "__name__": "__main__"} | readers_own(tmp_path))
    statuses = {nbsrc.load(path).status for path in (tmp_path / "runs").iterdir()}
    # compare stops the runs of the training rates that lose half way.
    assert statuses - ({"unfinished"} if "nbsrc.compare(" in text else set()) == {"finished"}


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
