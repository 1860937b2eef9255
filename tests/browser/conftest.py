import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def page():
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None)
    if browser is None:
        give_up = pytest.fail if os.environ.get("NBSRC_REQUIRE_BROWSER") else pytest.skip
        give_up(f"no browser: none of {', '.join(names)} is on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=browser, args=["--disable-gpu", "--disable-quic"]
        )
        page = chromium.new_page(viewport={"width": 1280, "height": 1600})
        page.set_default_timeout(120_000)
        yield page
        chromium.close()
