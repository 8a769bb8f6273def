"""A JSON service on loopback that records its requests and misbehaves on demand."""

import contextlib
import dataclasses
import http.server
import json
import re
import socket
import threading
import urllib.parse

from . import wait

# Catalog URLs start with the region and interface, so a request shows which one was chosen.
_ENDPOINT = re.compile(r"/(Region\w+/\w+)(.*)")
_PROXY_PAGE = "<html>\n<h1>Error</h1>\n<address>Server at controller-1 Port 9696</address>\n</html>"


class HttpError(Exception):
    def __init__(self, status, message, kind="Error"):
        super().__init__(message)
        self.status, self.message, self.kind = status, message, kind


@dataclasses.dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict | None
    token: str | None
    endpoint: str | None
    base: str
    user: object = None


@dataclasses.dataclass
class Fault:
    kind: str
    method: str | None
    path: str
    skip: int
    times: int | None
    status: int
    hits: int = 0
    struck: str | None = None  # the first request that it spoiled
    over: threading.Event = dataclasses.field(default_factory=threading.Event)

    def strikes(self, request, is_list):
        if self.method not in (None, request.method) or not re.search(self.path, request.path):
            return False
        if self.kind == "blank" and not is_list:
            return False
        if self.skip:
            self.skip -= 1
            return False
        if self.hits == self.times:
            return False
        self.hits += 1
        filters = {key: values for key, values in request.query.items() if key != "fields"}
        self.struck = self.struck or f"{request.method} {request.path} {filters}"
        return True


class _Handler(http.server.BaseHTTPRequestHandler):
    def _serve(self):
        service = self.server.service
        url = urllib.parse.urlsplit(self.path)
        match = _ENDPOINT.fullmatch(url.path)
        endpoint, path = match.groups() if match else (None, url.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = service.answer(
            Request(
                method=self.command,
                path=path.rstrip("/"),
                query=urllib.parse.parse_qs(url.query, keep_blank_values=True),
                body=json.loads(body) if body else None,
                token=self.headers.get("X-Auth-Token"),
                endpoint=endpoint,
                base=f"{service.url}/{endpoint}" if endpoint else service.url,
            )
        )
        if answer is None:
            return
        status, document, *extra_headers = answer
        if isinstance(document, str):
            content_type, payload = "text/html", document.encode()
        else:
            content_type = "application/json"
            payload = b"" if document is None else json.dumps(document).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(payload)))
            for header in extra_headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *_args):
        pass


class Service:
    """Subclasses give ``routes``: method, path pattern, name of the method that answers.

    The name of a method that answers with a list starts with ``_list``.
    """

    routes = ()

    def __init__(self, tls=None):
        self.requests = []
        self._faults = []
        self._lock = threading.Lock()
        self._tls = tls
        self._thread = None
        self._bind(0)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.start()

    def _bind(self, port):
        self._server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", port), _Handler, bind_and_activate=False
        )
        self._server.service = self
        self._server.server_bind()

    def start(self):
        self._server.socket.listen(socket.SOMAXCONN)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.start()

    def stop(self):
        """Refuse connections, but keep the port so that nobody else can take it."""
        self.close()
        self._bind(self._server.server_port)

    def close(self):
        if self._thread:
            self._server.shutdown()
            self._thread.join()
            self._thread = None
        self._server.server_close()

    @contextlib.contextmanager
    def fault(self, kind, method=None, path="^/v", *, skip=0, times=None, status=503):
        """Spoil matching requests for the length of the block.

        ``fail`` answers ``status`` and does nothing. ``hang`` does the work when the block ends.
        ``late`` does it at once and answers when the block ends. ``lose`` does it and hangs up.
        ``repeat`` does it twice and gives the second answer, as a proxy that retries would.
        ``blank`` answers with an empty list and no links, and strikes only requests for a list.
        ``html`` answers ``status`` with a proxy's error page, and does nothing.
        """
        fault = Fault(kind, method, path, skip, times, status)
        self._faults.append(fault)
        try:
            yield fault
        finally:
            self._faults.remove(fault)
            fault.over.set()

    def count(self, method=None, path="^/v"):
        return sum(
            method in (None, r.method) and bool(re.search(path, r.path)) for r in self.requests
        )

    def answer(self, request):
        name, _ = self._handler(request)
        is_list = name.startswith("_list")
        with self._lock:
            self.requests.append(request)
            fault = next((f for f in list(self._faults) if f.strikes(request, is_list)), None)
        kind = fault.kind if fault else None
        if kind == "hang":
            fault.over.wait(2 * wait.PATIENCE)
        if kind == "html":
            return fault.status, _PROXY_PAGE
        try:
            if kind == "fail":
                raise HttpError(fault.status, "The service is out of order.")
            if kind == "repeat":
                self._route(request)
            answer = _blank(request) if kind == "blank" else self._route(request)
        except HttpError as error:
            answer = error.status, self.error_document(error)
        if kind == "late":
            fault.over.wait(2 * wait.PATIENCE)
        return None if kind == "lose" else answer

    def _handler(self, request):
        """The name of the method that answers, or "", and its arguments from the path."""
        for method, pattern, name in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                return name, match.groups()
        return "", ()

    def _route(self, request):
        name, arguments = self._handler(request)
        if not name:
            raise HttpError(404, "The resource could not be found.")
        self.authorize(request)
        return getattr(self, name)(request, *arguments)

    def authorize(self, request):
        """Raise ``HttpError`` unless the request may go on."""

    def error_document(self, error):
        return {"error": {"code": error.status, "message": error.message}}


def _blank(request):
    collection = request.path.rpartition("/")[2].replace("-", "_")
    return 200, {collection: []}


def only_fields(item, request):
    fields = [name for value in request.query.get("fields", []) for name in value.split(",")]
    return {key: value for key, value in item.items() if not fields or key in fields}
