import io

import pandas as pd

from nbsrc.report.html import VEGA_LITE
from nbsrc.views import sliders
from nbsrc.views.experiment import Panel


def plotted(bundle):
    return pd.read_csv(io.StringIO(bundle[VEGA_LITE]["data"]["values"]))


def test_a_report_holds_each_computed_point_and_starts_at_the_given_value(monkeypatch):
    shown = []
    monkeypatch.setattr(sliders, "display", lambda bundle, raw: shown.append(bundle))
    view = sliders.chart().mark_point().encode(y="y:Q")
    sliders.explore(
        lambda M, N: pd.DataFrame({"y": [10 * M + N]}), view, "", start={"M": 2}, M=[1, 3], N=[5, 6]
    )
    assert plotted(shown[0]).set_index("_point")["y"].to_dict() == {
        "0/0": 15,
        "0/1": 16,
        "1/0": 25,
        "1/1": 26,
        "2/0": 35,
        "2/1": 36,
    }
    assert [slider["value"] for slider in shown[0][VEGA_LITE]["params"]] == [1, 0]


def test_the_run_panel_keeps_earlier_curves_and_survives_an_error():
    panel = Panel(lambda progress, M: pd.DataFrame({"y": [6 / M]}), {}, {"M": [0, 1, 2]}, {})
    statuses = []
    for M in (1, 0, 2):
        panel.sliders["M"].value = M
        panel.run.click()
        panel.thread.join()
        statuses.append(panel.status.value.split()[0])
    assert statuses == ["Done.", "ZeroDivisionError:", "Done."]
    assert plotted(panel.output.outputs[0]["data"]).to_dict("list") == {
        "y": [6, 3],
        "run": ["M 1", "M 2"],
    }
