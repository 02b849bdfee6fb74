import shutil

import pytest

from tests.support.toy import MARKUP

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_a_copy_of_the_page_plays_shows_and_downloads_in_a_browser(toy, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    run = toy("run", {"model.media": True})
    copy = (run / "report.html").rename(tmp_path / "copy.html")
    shutil.rmtree(run)
    with playwright.sync_playwright() as driver:
        page, requests, messages = driver.chromium.launch(executable_path=BROWSER).new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(copy.as_uri())
        assert page.title() == "run · Vocable" and page.get_by_text(MARKUP).is_visible()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7

        page.get_by_text("step 4", exact=True).first.click()  # A page may play sound only once it has been clicked.
        play = "audio => new Promise(done => { audio.onended = () => done(audio.duration); audio.play() })"
        assert page.locator("audio").last.evaluate(play) == pytest.approx(0.5, abs=0.15)

        roll = page.locator("article", has_text="roll.mid")
        last = roll.locator("pre:visible").inner_text()
        roll.get_by_text("step 4").click()
        assert roll.locator("pre:visible").inner_text() != last
        with page.expect_download() as download:
            roll.locator("a:visible").click()
        assert download.value.path().read_bytes() == b"MThd"

        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert [url for url in requests if not url.startswith("data:")] == [copy.as_uri()]
    assert messages == []
