"""A model hub on loopback, with a second server as its file store, and faults to order."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "c0de"
PAGE_SIZE = 3


def is_large(path):
    return path.endswith((".safetensors", ".gguf", ".bin", ".pth"))


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def blob_name(path, content):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_id(content)


@dataclass
class Request:
    server: str  # "hub" or "store"
    path: str
    token: str | None
    first_byte: int
    last_byte: int | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path = unquote(url.path)
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        self.first_byte, self.last_byte = int(first), int(last) if last else None
        token = self.headers.get("Authorization")
        hub.requests.append(Request(self.server.role, path, token, self.first_byte, self.last_byte))
        if self.server.role == "store":
            return self.send_file(path[1:])
        if hub.refusals and hub.refused_part in path and (refusal := hub.refusals.pop(0)):
            return self.reply(*refusal)
        if "/resolve/" in path:
            return self.resolve(path.split("/resolve/")[1].split("/", 1)[1])
        if "/tree/" in path:
            return self.send_listing(path, int(parse_qs(url.query).get("cursor", [0])[0]))
        about = {"id": "org/repo", "sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
        return self.reply(200, {}, json.dumps(about | {"cardData": hub.card}).encode())

    do_HEAD = do_GET

    def reply(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body) if length is None else length}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_listing(self, path, cursor):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0}]
        for name, content in hub.files.items():
            size = hub.listed_sizes.get(name, len(content))
            entries.append({"type": "file", "path": name, "size": size, "oid": git_id(content)})
            if is_large(name):
                hashed = "*" * 64 if hub.masks_hashes else blob_name(name, content)
                entries[-1] |= {"oid": "1" * 40, "lfs": {"oid": hashed, "size": size, "pointerSize": 130}}
        end = cursor + PAGE_SIZE
        link = {"Link": f'<{hub.url}{path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self.reply(200, link, json.dumps(entries[cursor:end]).encode())

    def resolve(self, name):
        hub = self.server.hub
        commit = {"X-Repo-Commit": hub.commit}
        if name not in hub.files:
            return self.reply(404, commit | {"X-Error-Code": "EntryNotFound"})
        etag = f'"{blob_name(name, hub.files[name])}"'
        if not is_large(name):
            return self.reply(200, commit | {"ETag": etag}, hub.files[name])
        linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(hub.files[name])}
        return self.reply(302, commit | linked | {"Location": f"{hub.store_url}/{quote(name)}?signature=s"}, b"Found")

    def send_file(self, name):
        hub = self.server.hub
        content = hub.files[name]
        fault = hub.faults.pop(0) if hub.faults else None
        if fault == "wrong byte":
            content = content[:-1] + bytes([content[-1] ^ 1])
        if fault == "too long":
            content += b"more"
        if fault in ("416", "403"):
            return self.reply(int(fault), {})
        start = {"no ranges": 0, "wrong range": 1}.get(fault, self.first_byte)
        end = len(content) if self.last_byte is None or fault == "no ranges" else self.last_byte + 1
        is_whole = (start, end) == (0, len(content))
        status, headers = (200, {}) if is_whole else (206, {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"})
        if fault not in ("cut", "stall"):
            return self.reply(status, headers, content[start:end])
        middle = start + len(content) // 10
        self.reply(status, headers, content[start:middle], length=len(content) - start)
        if fault == "stall":
            hub.released.wait(60)
            self.wfile.write(content[middle:])
        self.close_connection = True
        return None


class Server(ThreadingHTTPServer):
    def __init__(self, hub, role):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role, self.url = hub, role, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class MockHub:
    """Serves `files` as every repository."""

    def __init__(self, files):
        self.files = dict(files)
        self.commit = COMMIT
        self.card = {"license": "apache-2.0"}
        self.requests = []
        self.refusals = []  # (status, headers) or None, for each coming request whose path holds `refused_part`
        self.refused_part = ""
        self.faults = []  # one for each coming request to the store
        self.released = threading.Event()  # ends a "stall"
        self.listed_sizes = {}
        self.masks_hashes = False
        self.servers = [Server(self, "hub"), Server(self, "store")]
        self.url, self.store_url = (server.url for server in self.servers)

    def close(self):
        self.released.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def fetched(self):
        """The files asked for to their end, once for each request."""
        asked = [r.path for r in self.requests if "/resolve/" in r.path and r.last_byte is None]
        return sorted(path.split("/resolve/")[1].split("/", 1)[1] for path in asked)

    def repos(self):
        return {"/".join(r.path.split("/")[3:5]) for r in self.requests if r.path.startswith("/api/models/")}

    def store_offsets(self):
        return [request.first_byte for request in self.requests if request.server == "store"]
