"""A hub with one repository, owner/model, whose files may be far larger than memory."""

import hashlib
import json
import re
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "a" * 40
LONGEST_REPLY = 64 << 20  # like the hub's storage, the server refuses to send more at once


@dataclass
class Weights:
    """A file of weights: a header, and then `data` and zeros up to its size."""

    header: bytes
    size: int
    data: bytes = b""

    @staticmethod
    def of_safetensors(path, keep_data=True):
        with open(path, "rb") as file:
            length = file.read(8)
            header = length + file.read(*struct.unpack("<Q", length))
            return Weights(header, path.stat().st_size, file.read() if keep_data else b"")

    def read(self, first, end):
        return (self.header + self.data)[first:end].ljust(end - first, b"\0")

    def sha256(self):
        """A file that is too large for any test to download gets a made-up hash."""
        whole = self.read(0, self.size) if self.size <= LONGEST_REPLY else self.header
        return hashlib.sha256(whole).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if self.path == "/api/models/owner/model/revision/main":
            return self.reply(200, json.dumps({"sha": COMMIT}).encode())
        if self.path.startswith("/api/models/owner/model/tree/"):
            return self.reply(200, json.dumps([hub.entry(name) for name in hub.files]).encode())
        name = unquote(self.path.removeprefix(f"/owner/model/resolve/{COMMIT}/"))
        if name not in hub.files or name in hub.broken:
            return self.reply(404)
        file = hub.files[name]
        if isinstance(file, bytes):
            return self.reply(200, file)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, end = (int(asked[1]), int(asked[2]) + 1) if asked else (0, file.size)
        if end - first > LONGEST_REPLY or end > file.size:
            return self.reply(400)
        hub.weight_requests += 1
        hub.weight_bytes += max(0, end - max(first, len(file.header)))
        place = [("Content-Range", f"bytes {first}-{end - 1}/{file.size}")] if asked else []
        return self.reply(206 if asked else 200, file.read(first, end), place)


class Repository(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # bytes or Weights, by path
        self.broken = set()  # paths that are listed, but not served
        self.reset_counts()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset_counts(self):
        self.requests = []
        self.weight_requests = 0  # for any part of a file of weights
        self.weight_bytes = 0  # served from behind the headers

    def entry(self, name):
        file = self.files[name]
        if isinstance(file, Weights):
            return {"type": "file", "path": name, "lfs": {"oid": file.sha256(), "size": file.size}}
        git_id = hashlib.sha1(b"blob %d\0" % len(file) + file).hexdigest()
        return {"type": "file", "path": name, "oid": git_id, "size": len(file)}

    def close(self):
        self.shutdown()
        self.server_close()
