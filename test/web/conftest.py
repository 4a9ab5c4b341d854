"""A real Chromium, driven by Playwright."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Module-wide, because Playwright holds this thread's event loop for as long as it runs."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A fresh tab. A script error or a breach of the CSP fails the test."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    tab, errors = context.new_page(), []
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("console", lambda m: "Content Security Policy" in m.text and errors.append(m.text))
    yield tab
    context.close()
    assert not errors


@pytest.fixture
def interception(page):
    """Make `page.route` hold from the very next request, by starting it before the page loads.

    Chromium starts to intercept a loaded page's requests a moment after `page.route` has returned,
    so a request can slip through. Once it intercepts, a further route applies at once.
    """
    page.route("**/never-requested", lambda route: route.abort())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """Close the tab before its server stops, or a request that is under way would fail."""
    yield
    if tab := item.funcargs.get("page"):
        tab.close()
