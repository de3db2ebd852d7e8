"""Debian's Firefox over WebDriver BiDi, with the few calls of a Playwright page that tests use.

Playwright drives only its own build of Firefox.
"""

import itertools
import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Escape": "\ue00c",
    "Space": " ",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
_PATIENCE = 90


@contextmanager
def firefox_page(executable, folder):
    """Start Firefox with a new profile in `folder`, and yield its one tab."""
    profile, downloads = folder / "profile", folder / "downloads"
    profile.mkdir(), downloads.mkdir()
    settings = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    settings["browser.download.alwaysOpenPanel"] = False
    # Remote control would otherwise let one local file share another's storage, as no user's does.
    settings["security.fileuri.strict_origin_policy"] = True
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
    (profile / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        server, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + _PATIENCE
        while not (server.exists() and server.read_text().endswith("}")):
            assert process.poll() is None, "Firefox stopped"
            assert time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.1)
        address = "ws://127.0.0.1:{ws_port}/session".format(**json.loads(server.read_text()))
        with connect(address, proxy=None, max_size=None) as socket:
            yield FirefoxPage(socket)
    finally:
        process.terminate()
        process.wait()


class FirefoxPage:
    def __init__(self, socket):
        self.socket, self.ids, self.events = socket, itertools.count(), []
        self.keyboard = self
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded", "browsingContext.downloadEnd"])
        self.tab = {"context": self.call("browsingContext.create", type="tab")["context"]}
        self.call(
            "browsingContext.setViewport", **self.tab, viewport={"width": 1366, "height": 768}
        )

    @property
    def errors(self):
        return [event["text"] for event in self.events if event.get("level") == "error"]

    def call(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (message := self._receive())["type"] == "event":
            pass
        assert message["type"] == "success", message
        return message["result"]

    def _receive(self):
        message = json.loads(self.socket.recv(_PATIENCE))
        if message["type"] == "event":
            self.events.append(message["params"])
        return message

    def goto(self, url):
        self.call("browsingContext.navigate", **self.tab, url=url, wait="complete")

    def reload(self):
        self.call("browsingContext.reload", **self.tab, wait="complete")

    def add_init_script(self, script):
        self.call("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")

    def evaluate(self, function, argument=None):
        call = f"(async () => JSON.stringify(await ({function})({json.dumps(argument)}) ?? null))()"
        return json.loads(self._remote(call)["value"])

    def _remote(self, expression):
        done = self.call(
            "script.evaluate", expression=expression, target=self.tab, awaitPromise=True
        )
        assert done["type"] == "success", done
        return done["result"]

    def _element(self, selector):
        return {
            "sharedId": self._remote(f"document.querySelector({json.dumps(selector)})")["sharedId"]
        }

    def press(self, chord):
        keys = [_KEYS.get(key, key) for key in chord.split("+")]
        self._keys([("keyDown", key) for key in keys] + [("keyUp", key) for key in keys[::-1]])

    def type(self, text):
        self._keys([(action, key) for key in text for action in ("keyDown", "keyUp")])

    def insert_text(self, text):
        self.type(text)

    def _keys(self, strokes):
        actions = [{"type": action, "value": key} for action, key in strokes]
        self._perform({"type": "key", "id": "keys", "actions": actions})

    def click(self, selector, **_):
        origin = {"type": "element", "element": self._element(selector)}
        actions = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        actions += [{"type": action, "button": 0} for action in ("pointerDown", "pointerUp")]
        self._perform({"type": "pointer", "id": "mouse", "actions": actions})

    def _perform(self, source):
        self.call("input.performActions", **self.tab, actions=[source])

    def download(self, button):
        """Click a button, and return the path of the file that it downloads."""
        start = len(self.events)
        self.click(button)
        while not (ended := [event for event in self.events[start:] if "filepath" in event]):
            self._receive()
        return Path(ended[0]["filepath"])
