"""A minimal WebDriver BiDi client for Debian's Firefox, which Playwright cannot drive."""

import json
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.browsers import TIMEOUT_MILLISECONDS, find_browser

TIMEOUT_SECONDS = TIMEOUT_MILLISECONDS / 1000
ENTER_KEY = "\ue007"


@contextmanager
def launch_firefox(profile_directory):
    """Yield a `FirefoxPage` that downloads to `profile_directory`, and check its console."""
    profile_directory.mkdir()
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(profile_directory)}
    lines = (f'user_pref("{key}", {json.dumps(value)});\n' for key, value in preferences.items())
    (profile_directory / "user.js").write_text("".join(lines))
    options = ["--headless", "--remote-debugging-port=0", "--profile", profile_directory]
    command = [find_browser("firefox-esr"), *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if "ws://" in line).split()[-1]
            with connect(f"{address}/session", proxy=None) as socket:
                yield (page := FirefoxPage(socket))
        finally:
            process.terminate()
    assert page.errors == []


class FirefoxPage:
    def __init__(self, socket):
        self.socket, self.errors, self.ids = socket, [], count(1)
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]
        viewport = {"width": 1280, "height": 600}
        self.send("browsingContext.setViewport", context=self.context, viewport=viewport)

    def send(self, method, **parameters):
        request = {"id": next(self.ids), "method": method, "params": parameters}
        self.socket.send(json.dumps(request))
        while (message := json.loads(self.socket.recv(TIMEOUT_SECONDS))).get("id") != request["id"]:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def navigate(self, address):
        self.send("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def wait_until(self, expression):
        """Return the value of the JavaScript `expression` once it is truthy; `$` is a query."""
        script = (
            f"(($) => JSON.stringify(({expression}) ?? null))((s) => document.querySelector(s))"
        )
        target, deadline = {"context": self.context}, time.monotonic() + TIMEOUT_SECONDS
        while True:
            answer = self.send(
                "script.evaluate", expression=script, target=target, awaitPromise=False
            )
            if value := json.loads(answer["result"]["value"]):
                return value
            assert time.monotonic() < deadline, expression
            time.sleep(0.05)

    def click_element(self, selector):
        box = self.wait_until(f"$('{selector}:not(:disabled)')?.getBoundingClientRect()")
        self.click_position(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def click_position(self, x, y):
        actions = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        actions += [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", actions)

    def type_text(self, text):
        actions = [{"type": name, "value": key} for key in text for name in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])
