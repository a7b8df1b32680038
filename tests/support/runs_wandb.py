"""Read back what W&B wrote offline, or sent to a small stand-in for its server."""

import gzip
import json
import struct
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wandb_records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of chunks, each with a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, record = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (room := -position % 32768) < 7:
            position += room
        _, length, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(record)
            record = b""


def wandb_log(run, kind):
    records = (r for path in sorted(run.glob("wandb/*-run-*/*.wandb")) for r in wandb_records(path))
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_rows(run):
    rows = (values(record.item) for record in wandb_log(run, "history"))
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in rows]


class _Requests(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        status, answer = 200, {}
        if self.path.endswith("/file_stream"):
            history = (json.loads(content).get("files") or {}).get("wandb-history.jsonl", {})
            rows = map(json.loads, history.get("content", []))
            self.server.iterations[self.path.split("/")[-2]] += [row["iteration"] for row in rows]
        elif self.path == "/graphql":
            status, answer = self._graphql(**json.loads(content))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def _graphql(self, query, variables=None, **_):
        if "createRunFiles" in query:
            return 400, {"errors": [{"message": "this server stores no files"}]}
        if "upsertBucket" not in query:
            viewer = {"id": "1", "entity": "me", "username": "me", "flags": "{}"}
            return 200, {"data": {"viewer": viewer, "model": {"bucket": None}}}
        if not self.server.accepts_runs:
            return 403, {"errors": [{"message": "permission denied"}]}
        name = variables.get("name") or variables["id"]
        self.server.sweeps.setdefault(name, variables.get("sweep") or None)
        project = {"id": "1", "name": "ermas", "entity": {"id": "1", "name": "me"}}
        bucket = {"id": name, "name": name, "project": project}
        return 200, {"data": {"upsertBucket": {"bucket": bucket}}}

    def log_message(self, *_):
        pass


@contextmanager
def wandb_server(accepts_runs=True):
    """On loopback. By run id, it notes the `iterations` received and the run's sweep."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Requests) as server:
        server.accepts_runs, server.iterations, server.sweeps = accepts_runs, defaultdict(list), {}
        server.login = {
            "WANDB_MODE": None,
            "WANDB_SERVICE": None,
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_API_KEY": "0" * 40,
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
