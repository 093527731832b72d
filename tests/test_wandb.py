"""What wandb really uploads, as a stand-in for its server receives it."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import ROOT, TINY

from orthogen.experiment.loggers import WandbLogger, without_paths

wandb = pytest.importorskip("wandb")
PROJECT = {"id": "p", "name": "p", "entity": {"id": "e", "name": "e"}}
RUN = {"id": "r", "name": "r", "displayName": "r", "project": PROJECT}


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        self.server.received.append(body)
        reply = json.dumps({"data": self.answer(body)}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST

    def answer(self, body):
        if b"upsertBucket" in body:
            return {"upsertBucket": {"bucket": RUN, "inserted": True}}
        if b"createRunFiles" in body:
            names = json.loads(body)["variables"]["files"]
            files = [{"name": name, "uploadUrl": f"{self.server.url}/{name}"} for name in names]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        viewer = {"id": "v", "entity": "e", "username": "u", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.received = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_no_local_path_is_uploaded(server, tmp_path):
    homes = {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    subprocess.run(
        [sys.executable, ROOT / "run.py", *TINY, "learner=pi", "logger=wandb", f"out={tmp_path}"],
        env=os.environ
        | homes
        | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"},
        check=True,
        timeout=120,
    )
    uploaded = b"".join(server.received).decode(errors="replace")
    assert "score/pi" in uploaded
    assert not [path for path in (ROOT, tmp_path, sys.prefix, "run.py") if str(path) in uploaded]


def test_error_reports_are_off_before_wandb_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")

    def init(**options):
        raise RuntimeError(f"reporting is {wandb.env.error_reporting_enabled()}")

    monkeypatch.setattr(wandb, "init", init)
    with pytest.raises(RuntimeError, match="reporting is False"):
        WandbLogger(tmp_path, "title")


def test_a_path_under_any_key_is_left_out_of_the_settings():
    settings = {
        "dataset": {"files": ["/data/ward7.csv", r"C:\ward7.csv", Path("ward7")], "name": "own", "n": 3}
    }
    assert without_paths(settings) == {"dataset": {"files": ["(a path)"] * 3, "name": "own", "n": 3}}
