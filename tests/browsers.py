"""Debian's Chromium, with pages that must log no error and stay on this machine."""

import io
import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MILLISECONDS = 60_000


def find_browser(program):
    """Return the path of `program`; outside CI, skip the test if it is missing."""
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{program} is not on PATH")
    return shutil.which(program)


@contextmanager
def launch_browser():
    path = find_browser("chromium")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu"])


@contextmanager
def open_page(browser, **options):
    """Yield a page of 1280 x 600 pixels, and assert that it had no error and no remote request."""
    errors = []

    def check_request(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            errors.append(request.url)

    page = browser.new_page(viewport={"width": 1280, "height": 600}, **options)
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", check_request)
    yield page
    page.close()
    assert errors == []


def wait_for_view(page):
    expect(page.locator("#view")).to_have_attribute("data-state", "ready")


def count_colored_pixels(png):
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)
    return np.count_nonzero(np.ptp(pixels, axis=2) > 60)
