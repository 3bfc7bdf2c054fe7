"""Headless Chromium on the live server, under a policy that allows nothing inline."""

import shutil

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.utils.csp import CSP

from tests.admin import scene


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with pytest.MonkeyPatch.context() as patch, api.sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # playwright keeps an event loop on this thread
        yield (browser := playwright.chromium.launch(executable_path=chromium))
        browser.close()


@pytest.fixture
def page(browser, live_server, settings, admin_client):
    """A logged-in page. Any script error, refusal by the policy or missing file fails the test."""
    settings.LEASES = {"LIMITS": scene.LIMITS}
    settings.SECURE_CSP = {"default-src": [CSP.SELF]}
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    # The server built its middleware when it started.
    live_server.thread.httpd.set_app(StaticFilesHandler(WSGIHandler()))
    context = browser.new_context(base_url=f"{live_server.url}/admin/django_leases/")
    session = admin_client.cookies[settings.SESSION_COOKIE_NAME]
    context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
    page, problems = context.new_page(), []

    def on_console(message):
        if message.type == "error" and not message.location["url"].endswith("favicon.ico"):
            problems.append(message.text)

    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", on_console)
    yield page
    context.close()
    assert problems == []
