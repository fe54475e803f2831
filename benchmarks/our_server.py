"""Starts `samebits serve` on loopback, and sends requests to it or to a peer."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from engines import llama_cpp


class Ours:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        command = [sys.executable, "-m", "samebits", "serve", "-m", model, "--port", "0", "--threads", str(threads)]
        command += [] if precision == "16-bit" else ["--quantize", precision]
        with tempfile.NamedTemporaryFile() as log:
            self.server = subprocess.Popen(command, stderr=log)
            while not (ready := re.search(r":(\d+)/v1", Path(log.name).read_text())):
                if self.server.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.02)
        self.port = int(ready[1])

    close = llama_cpp.Engine.close


def post(port: int, route: str, body: dict) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection(llama_cpp.HOST, port)
    headers = {"Content-Type": "application/json", "Connection": "close"}
    connection.request("POST", f"/v1/{route}", json.dumps(body), headers)
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(f"port {port} answered {response.status}: {response.read()!r}")
    return response
