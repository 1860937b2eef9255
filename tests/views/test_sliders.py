import io
import threading
import time

import pandas as pd
import pytest

import nbsrc
from nbsrc.report.html import VEGA_LITE
from nbsrc.views import experiment, sliders
from nbsrc.views.experiment import Panel, stages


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


def test_a_live_slider_starts_at_zero_and_an_error_takes_the_last_chart_away():
    def data(M):
        return pd.DataFrame({"y": [6 / (M - 1)]})

    explorer = sliders.Explorer(data, {}, {"M": [1, 2]}, {"M": 0})
    assert plotted(explorer.output.outputs[0]["data"])["y"].item() == -6
    explorer.sliders["M"].value = 1
    assert explorer.status.value.startswith("ZeroDivisionError")
    assert not explorer.output.outputs


def test_no_two_runs_of_a_panel_share_a_colour():
    panel = Panel(lambda progress, M: pd.DataFrame({"y": [M]}), {}, {"M": range(12)}, {})
    for M in range(12):
        panel.sliders["M"].value = M
        panel.run.click()
        panel.thread.join()
    colours = set(sliders.specification(sliders.chart().mark_line())["config"]["range"]["category"])
    assert list(plotted(panel.output.outputs[0]["data"])["y"]) == list(range(2, 12))
    assert len(colours) == 10


def test_one_bar_covers_all_stages_and_keeps_its_place_on_stop_and_while_it_waits():
    places = []

    def data(progress, M):
        first, second = stages(progress, 3, 1)
        for report, done in [(first, 0), (first, 1), (first, 2), (second, 1)]:
            report(done, 2)
            places.append(panel.bar.value)
        panel.stop.click()
        second(1, 2)

    panel = Panel(data, {}, {"M": [1, 2]}, {})
    for M in (1, 1, 2):
        panel.sliders["M"].value = M
        panel.run.click()
        panel.thread.join()
        assert (panel.status.value.split()[0], panel.bar.value) == ("Stopped.", 0.88)
    assert places == [0, 0.38, 0.75, 0.88] + [0.88] * 4 + [0, 0.38, 0.75, 0.88]


def test_stop_works_while_another_holds_the_run(tmp_path):
    def endless(progress, M):
        def report(done, total):
            heard.release()
            progress(done, total)

        heard = bells.pop()
        nbsrc.train("sinusoid", "maml", iterations=10**6, M=M, out=tmp_path, progress=report)

    holder, waiter = (Panel(endless, {}, {"M": [1]}, {}) for _ in range(2))
    for panel in (holder, waiter):
        bells = [bell := threading.Semaphore(0)]
        panel.run.click()
        assert bell.acquire(timeout=120)
    for panel in (waiter, holder):
        assert holder.thread.is_alive()
        panel.stop.click()
        panel.thread.join(timeout=60)
        assert panel.status.value.startswith("Stopped.")


def test_rerunning_a_panels_cell_stops_its_old_run(monkeypatch):
    panels, running = [], threading.Event()
    monkeypatch.setattr(experiment.guard, "is_live", lambda: True)
    monkeypatch.setattr(experiment, "show_widget", lambda panel, _: panels.append(panel))

    def cell():
        def endless(progress, M):
            while True:
                running.set()
                progress(0, 1)
                time.sleep(0.01)

        experiment.experiment(endless, sliders.chart().mark_line(), "", live={"M": [1]}, stored={})

    cell()
    panels[0].run.click()
    running.wait()
    cell()
    panels[0].thread.join(timeout=30)
    assert panels[0].status.value.startswith("Stopped.")


@pytest.mark.parametrize("eta_p", [0, 1, 7])
def test_a_reports_reference_differs_from_the_choice_in_one_slider(monkeypatch, eta_p):
    shown, trained = [], []
    monkeypatch.setattr(sliders, "display", lambda bundle, raw: shown.append(bundle))

    def data(progress, **settings):
        trained.append(settings)
        return pd.DataFrame([settings])

    experiment.experiment(
        data,
        sliders.chart().mark_line(),
        "",
        live={},
        stored={"eta_p": [0, 1], "M": [5, 25]},
        start={"eta_p": eta_p, "M": 3, "N": 2},
    )
    points = plotted(shown[0]).groupby("_point")
    assert (points[["eta_p", "M", "N"]].nunique() == [2, 1, 1]).all(axis=None)
    first = "/".join(str(slider["value"]) for slider in shown[0][VEGA_LITE]["params"])
    assert list(points.get_group(first).iloc[-1][["eta_p", "M", "N"]]) == [eta_p, 3, 2]
    assert len(trained) == 4
