"""The system's Firefox, over WebDriver BiDi. Playwright drives only a build of its own."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from pypdf import PdfReader
from websockets.sync.client import connect

PATIENCE = 120  # Seconds.
# The pages under test are files, so nothing needs the network.
PREFERENCES = 'user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);'


class Firefox:
    def __init__(self, socket):
        self._socket, self._calls = socket, 0
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def set_width(self, width):
        self._call("browsingContext.setViewport", context=self._tab, viewport={"width": width, "height": 800})

    def evaluate(self, function, argument=None):
        expression = f"JSON.stringify(({function})({json.dumps(argument)}))"
        answer = self._call(
            "script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=False
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def printed_pages(self):
        printed = self._call("browsingContext.print", context=self._tab)["data"]
        return len(PdfReader(io.BytesIO(base64.b64decode(printed))).pages)

    def _call(self, method, **params):
        self._calls += 1
        self._socket.send(json.dumps({"id": self._calls, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(PATIENCE))).get("id") != self._calls:
            pass
        assert answer["type"] == "success", answer
        return answer["result"]


@contextmanager
def running_firefox(profile):
    """FIREFOX names one that is not on the path."""
    program = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("Firefox is not installed")
    (profile / "user.js").write_text(PREFERENCES)
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            # After a long run Firefox can hang as it shuts down, and its profile is thrown away in any case.
            process.kill()
