"""A running `phytomer app`, and a user's actions on its page."""

import json
import subprocess
import sys
import urllib.request
from contextlib import suppress

import numpy as np
import psutil
from playwright.sync_api import expect

from tests.browsers import wait_for_view

# Proxy settings of the environment must not apply to the loopback address.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class AppServer:
    """The command `phytomer app` with `arguments`, in a process of its own."""

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "phytomer", "app", *map(str, arguments), "--no-browser"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().split()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        """End the server and its children at once, as a power cut would."""
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self.process.stdout.close()
        self.process.wait()

    def call(self, action, **body):
        with OPENER.open(f"{self.address}api/{action}", json.dumps(body).encode()) as response:
            return json.load(response)


def locate_points(page, indices):
    """Return the page positions (N, 2) of the displayed points `indices`, and which are visible."""
    wait_for_view(page)
    script = """(indices) => {
      const { view } = phytomer.editorPage.panel, box = view.canvas.getBoundingClientRect();
      return indices.map((index) => {
        const [x, y] = view.locatePoint(index);
        const isUncovered = document.elementFromPoint(box.x + x, box.y + y) === view.canvas;
        return [box.x + x, box.y + y, isUncovered ? view.pickPoint(x, y) : -1];
      });
    }"""
    values = np.array(page.evaluate(script, list(map(int, indices))))
    return values[:, :2], np.isin(values[:, 2], indices)


def click_points(page, indices):
    """Click the first of the points `indices` at which one of them is drawn."""
    positions, is_visible = locate_points(page, indices)
    assert is_visible.any()
    page.mouse.click(*positions[is_visible.argmax()])


def draw_lasso(page, positions):
    """Drag a rectangle round `positions` (N, 2)."""
    (left, top), (right, bottom) = positions.min(axis=0) - 2, positions.max(axis=0) + 2
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in ((right, top), (right, bottom), (left, bottom)):
        page.mouse.move(*corner)
    page.mouse.up()


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("Saved")
