import re

import pytest

from nbsrc.report.catalog import catalog

pytestmark = pytest.mark.xdist_group("report")

MARKS = "chart => [...chart.querySelectorAll('.role-mark')].map(mark => mark.innerHTML).join()"


def test_every_page_works_from_disk_and_each_slider_changes_the_plotted_data(page, smoke_report):
    requests, errors, sliders = [], [], {}
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto((smoke_report / "index.html").as_uri())
    for notebook in catalog():
        page.locator(".menu summary").click()
        page.locator(".menu").get_by_role("link", name=notebook.title, exact=True).click()
        page.wait_for_url(f"**/{notebook.name}.html")
        for chart in page.locator(".chart").all():
            chart.locator("output").first.wait_for()
            for slider in chart.locator("input[type=range]").all():
                name, start = (
                    slider.get_attribute("name").removesuffix("_step"),
                    slider.input_value(),
                )
                drawn = set()
                for step in {"0", start, slider.get_attribute("max")}:
                    slider.fill(step)
                    page.evaluate("new Promise(requestAnimationFrame)")
                    drawn.add(chart.evaluate(MARKS))
                slider.fill(start)
                assert len(drawn) > 1, f"{name} changes nothing in {notebook.name}"
                sliders.setdefault(notebook.name, set()).add(name)
    assert sliders["robust/J1_sinusoid"] == {"alpha", "M", "N", "eta_p"}
    assert sliders["tradeoff/A2_meta_rl_results"] == {"alpha", "M", "N"}
    assert not errors
    assert {url.partition(":")[0] for url in requests} <= {"file", "data"}


def test_mathematics_is_typeset_and_code_is_folded(page, smoke_report):
    page.goto((smoke_report / "robust" / "J1_sinusoid.html").as_uri())
    assert page.evaluate("document.fonts.ready.then(fonts => [...fonts][0].status)") == "loaded"
    above, below = (
        part.bounding_box() for part in page.locator("mfrac").first.locator("> *").all()
    )
    assert above["y"] + above["height"] <= below["y"]
    assert "$" not in page.locator("main").inner_text()
    assert not page.locator(".highlight").first.is_visible()
    page.locator(".code summary").first.click()
    assert page.locator(".highlight").first.is_visible()


@pytest.mark.parametrize("name", ["index", "robust/F_variance", "tradeoff/C3_estimation_error"])
def test_a_page_fits_a_phone_in_the_dark_and_prints_dark_on_light(page, smoke_report, name):
    def brightness(colour):
        value = page.evaluate(f"getComputedStyle(document.body).{colour}")
        return sum(map(int, re.findall(r"\d+", value))) / 3

    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto((smoke_report / f"{name}.html").as_uri())
    for chart in page.locator(".chart").all():
        drawing = chart.locator("svg").first
        shown = drawing.bounding_box()["width"]
        assert 0.6 * float(drawing.get_attribute("width")) < shown <= 360, "clipped or too small"
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("nav").first.bounding_box()["y"] == 0
    assert brightness("backgroundColor") < 60 < 190 < brightness("color")
    page.emulate_media(media="print")
    assert brightness("color") < 60 < 190 < brightness("backgroundColor")
    assert not page.locator("nav").first.is_visible()


def test_the_first_screen_has_both_answers_and_a_claim_leads_to_its_test(page, smoke_report):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto((smoke_report / "index.html").as_uri())
    seen = page.locator(".answers :is(h2, .answer, img)").all()
    assert len(seen) == 6
    assert all(box["y"] + box["height"] <= 720 for box in (part.bounding_box() for part in seen))
    assert page.locator("#robots ~ figure img[src^='data:image/gif']").count() == 1
    page.get_by_role("link", name="C5", exact=True).click()
    page.wait_for_url("**/F_variance.html#claim-C5")
    assert 0 < page.locator("#claim-C5").bounding_box()["y"] < 720
