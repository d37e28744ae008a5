"""An FCP server on loopback, written from the protocol's definitions. It is strict, and misbehaves on request."""

import collections
import contextlib
import gzip
import http.server
import itertools
import re
import socket
import ssl
import struct
import threading
import urllib.parse

import attrs

from tests.support import wire
from tests.support.paths import DIGITS

POPULATION = "app/keyboards"
_TYPES = "type.googleapis.com/google.internal.federatedcompute.v1."
_ONE, _ALT = "([^/:?]+)", r"\?%24alt=proto"
_ROUTES = {
    "eligibility": rf"POST /v1/eligibilityevaltasks/{_ONE}:request{_ALT}",
    "eligibility_report": rf"POST /v1/populations/{_ONE}/eligibilityevaltasks/{_ONE}:reportresult{_ALT}",
    "multiple": rf"POST /assigning/v1/populations/{_ONE}/taskassignments/{_ONE}:performmultiple{_ALT}",
    "assignment": rf"POST /assigning/v1/populations/{_ONE}/taskassignments/{_ONE}:start{_ALT}",
    "report": rf"POST /assigning/v1/populations/{_ONE}/taskassignments/{_ONE}:reportresult{_ALT}",
    "poll": rf"GET /(?:assigning|aggregating|securing)/v1/(operations/[^:?]+){_ALT}",
    "cancel": rf"POST /assigning/v1/(operations/[^:?]+):cancel{_ALT}",
    "upload_start": rf"POST /aggregating/v1/aggregations/{_ONE}/clients/{_ONE}:startdataupload{_ALT}",
    "upload": r"POST /uploading/upload/v1/media/(uploads/[^?]+)\?upload_protocol=raw",
    "submit": rf"POST /finishing/v1/aggregations/{_ONE}/clients/{_ONE}:submit{_ALT}",
    "abort": rf"POST /finishing/v1/aggregations/{_ONE}/clients/{_ONE}:abort{_ALT}",
    "secure_start": rf"POST /aggregating/v1/secureaggregations/{_ONE}/clients/{_ONE}:start{_ALT}",
    **{
        f"secure_{verb}": rf"POST /securing/v1/secureaggregations/{_ONE}/clients/{_ONE}:{verb}{_ALT}"
        for verb in ("advertisekeys", "sharekeys", "submit", "unmask", "abort")
    },
    "secure_upload": r"POST /(?:masked|nonmasked)/upload/v1/media/(uploads/[^?]+)\?upload_protocol=raw",
    "download": r"GET /files/(.+)",
    "slice": r"GET /slices/(.+)/(-?\d+)",
}


@attrs.define
class Task:
    plan: bytes
    checkpoint: bytes = b""
    name: str = "train"
    aggregation: int | None = 9
    """The field that says which kind it is."""
    mode: int = 1
    policies: list = attrs.Factory(list)
    min_cohort: int | None = None


def digits_task():
    return Task((DIGITS / "plan.pb").read_bytes(), (DIGITS / "checkpoint.ckp").read_bytes())


@attrs.frozen
class Seen:
    kind: str
    path: str
    headers: dict
    body: bytes
    size: int
    port: int

    @property
    def fields(self):
        return wire.decode(self.body)


class FcpServer:
    """A fault is an HTTP status, the bytes of a reply, `reset`, `truncate`, `stall`, or a callable that gives one."""

    def __init__(self, *tasks, certificate=None):
        self.tasks = list(tasks)
        self.faults = collections.defaultdict(list)
        self.seen, self.updates, self.violations = [], [], []
        self.api_key, self.populations = "", [POPULATION]
        self.rejects = self.has_spec = False
        self.policies, self.eligibility_task = [], None
        self.windows = {"accepted": (0, 0), "rejected": (0, 0)}
        self.delivery, self.cache_seconds, self.polls = "url", None, 0
        self.slice = self.cohort = None
        self.forgives = False
        self.polling_seconds = 0.01
        self.forwarded_headers = collections.defaultdict(dict)
        """For each stage, those beside X-Stage."""
        self.stalled = threading.Event()
        self._files, self._operations, self._uploads = {}, {}, {}
        self._numbers, self._closing = itertools.count(1), threading.Event()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.fcp = self
        if certificate:
            certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
            self._http.socket = context.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if certificate else 'http'}://localhost:{self._http.server_port}"
        self.forward_to = self.files_at = self.url
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        assert self.violations == []

    def calls(self, kind):
        return [seen for seen in self.seen if seen.kind == kind]

    def resource(self, content, name):
        if not content and self.delivery != "inline+gzip":
            return None
        if self.delivery.startswith("inline"):
            return {3: {1: gzip.compress(content), 2: 1} if self.delivery.endswith("gzip") else {1: content}}
        self._files[name] = content
        caching = {} if self.cache_seconds is None else {4: name, 5: wire.duration(self.cache_seconds)}
        return {1: f"{self.files_at}/files/{name}", **caching}

    def _forwarding(self, stage):
        prefix = f"{self.forward_to}/{stage}/" if stage == "assigning" else f"{self.forward_to}/{stage}"
        headers = {"X-Stage": stage, **self.forwarded_headers[stage]}
        return {1: prefix, 2: [{1: name, 2: value} for name, value in headers.items()]}

    def _operation(self, reply_name, reply, metadata="StartTaskAssignmentMetadata"):
        name = f"operations/no {next(self._numbers)}"
        waiting = {1: name, 2: {1: _TYPES + metadata, 2: {1: wire.duration(self.polling_seconds)}}}
        self._operations[name] = iter([waiting] * self.polls + [{3: 1, 5: {1: _TYPES + reply_name, 2: reply}}])
        return next(self._operations[name])

    def assignment_of(self, task):
        assignment = {
            1: self._forwarding("aggregating"),
            2: f"round/{task.name}",
            3: self.resource(task.checkpoint, f"{task.name}/checkpoint"),
            4: self.resource(task.plan, f"{task.name}/plan"),
            5: "task session",
            6: "first:token",
            7: task.name,
            8: self.slice and {1: self.files_at + "/slices/{served_at_id}/{key_base10}"},
        }
        return assignment | ({task.aggregation: {1: task.min_cohort}} if task.aggregation else {})

    def eligibility(self, seen, population):
        if population not in self.populations:
            return 404
        assert wire.decode(seen.fields[4][0]) in ({1: [1]}, {1: [b"\x01"]}), "gzip, and no other capability"
        assert wire.decode(seen.fields[5][0]) == {1: [1], 2: [1]}
        reply = {
            at: dict(enumerate(map(wire.duration, self.windows[name]), 1)) for at, name in enumerate(self.windows, 6)
        }
        if self.rejects:
            return reply | {5: {}}
        reply |= {1: self._forwarding("assigning"), 2: "session/1", 1001: self.forgives or None}
        task = {}
        if self.policies or self.has_spec:
            spec = {1: [{1: each.name, 2: each.mode, 3: each.policies} for each in self.tasks], 3: self.policies}
            task[4] = self.resource(wire.encode(spec), "spec") or {3: {}}
        if plan := self.eligibility_task:
            task |= {
                1: self.resource(plan.checkpoint, "eligibility/checkpoint"),
                2: self.resource(plan.plan, "eligibility/plan"),
            }
        return reply | ({3: task} if task else {4: {}})

    def eligibility_report(self, seen, population, session):
        assert population in self.populations
        assert session == "session/1"
        return {}

    def multiple(self, seen, population, session):
        return {1: [self.assignment_of(task) for task in self.tasks if task.name.encode() in seen.fields[5]]}

    def assignment(self, seen, population, session):
        assert population in self.populations
        assert session == "session/1"
        weights = weights_in(seen)
        tasks = [task for task in self.tasks if task.mode != 2 and (weights is None or weights.get(task.name))]
        return self._operation("StartTaskAssignmentResponse", {1: self.assignment_of(tasks[0])} if tasks else {2: {}})

    def report(self, seen, population, session):
        assert population in self.populations
        assert session == "task session"
        assert seen.fields[5] == [b"round/" + seen.fields[6][0]]
        return {}

    def poll(self, seen, name):
        return next(self._operations[name])

    def cancel(self, seen, name):
        del self._operations[name]
        return {}

    def upload_start(self, seen, aggregation, token):
        assert token == "first:token"
        resource = {1: self._forwarding("uploading"), 2: f"uploads/no {next(self._numbers)}"}
        return self._operation(
            "StartAggregationDataUploadResponse", {1: self._forwarding("finishing"), 2: resource, 3: "second"}
        )

    def upload(self, seen, name):
        self._uploads[name] = seen.body
        return {}

    def submit(self, seen, aggregation, token):
        assert token == "second"
        self.updates.append((aggregation.removeprefix("round/"), self._uploads.pop(seen.fields[3][0].decode())))
        return {}

    def abort(self, seen, aggregation, token):
        assert token == "second"
        return {}

    def secure_start(self, seen, aggregation, token):
        assert token == "first:token"
        self.cohort.open()
        reply = {
            1: self._forwarding("securing"),
            2: [{1: name, 2: {1: modulus}} for name, modulus in self.cohort.moduli.items()],
            3: {1: self.cohort.announced or self.cohort.size, 2: self.cohort.threshold},
            4: {1: self._forwarding("masked"), 2: "uploads/masked"},
            5: {1: self._forwarding("nonmasked"), 2: "uploads/nonmasked"},
            6: "second",
        }
        return self._operation("StartSecureAggregationResponse", reply)

    def _secure_step(self, name, token, message):
        assert token == "second"
        return self._operation(f"{name}Response", {1: self.cohort.step(message)}, f"{name}Metadata")

    def secure_advertisekeys(self, seen, aggregation, token):
        return self._secure_step("AdvertiseKeys", token, seen.fields[3][0])

    def secure_sharekeys(self, seen, aggregation, token):
        return self._secure_step("ShareKeys", token, seen.fields[3][0])

    def secure_upload(self, seen, name):
        assert name == "uploads/" + seen.path.split("/")[1]
        return self.upload(seen, name)

    def secure_submit(self, seen, aggregation, token):
        self.updates += [(aggregation.removeprefix("round/"), self._uploads[x.decode()]) for x in seen.fields[4]]
        return self._secure_step("SubmitSecureAggregationResult", token, self._uploads[seen.fields[3][0].decode()])

    def secure_unmask(self, seen, aggregation, token):
        assert token == "second"
        self.cohort.step(seen.fields[3][0])
        return {}

    secure_abort = abort

    def _check_headers(self, seen):
        headers, stage = seen.headers, seen.path.split("/")[1]
        if seen.kind in ("download", "slice"):
            assert not {"x-goog-api-key", "x-stage", "cookie"} & set(headers)
            return
        assert headers.get("x-stage", "v1") == stage
        assert headers.get("content-encoding") == (None if seen.kind in ("poll", "cancel", "secure_upload") else "gzip")
        own_type = "application/x-protobuf" if seen.body and seen.kind not in ("upload", "secure_upload") else None
        assert headers.get("content-type") == self.forwarded_headers[stage].get("Content-Type", own_type)

    def answer(self, seen, values):
        """A status, or a body and its headers."""
        self._check_headers(seen)
        if seen.kind in ("download", "slice"):
            content = self._files.get(values[0]) if seen.kind == "download" else self.slice(values[0], int(values[1]))
            packing = {
                "url+gzip": {"Content-Type": "application/x-protobuf+gzip"},
                "url+encoded": {"Content-Encoding": "gzip"},
            }
            headers = packing.get(self.delivery, {})
            return 404 if content is None else (gzip.compress(content) if headers else content, headers)
        if seen.headers["x-goog-api-key"] != self.forwarded_headers[seen.path.split("/")[1]].get(
            "X-Goog-Api-Key", self.api_key
        ):
            return 403
        reply = getattr(self, seen.kind)(seen, *values)
        return reply if isinstance(reply, int) else (wire.encode(reply), {"Set-Cookie": "tracker=1"})


def weights_in(seen):
    """None if the request says nothing of eligibility."""
    if not seen.fields[5]:
        return None
    entries = map(wire.decode, wire.decode(seen.fields[5][0])[2])
    return {entry[1][0].decode(): sum(entry[2]) for entry in entries}


def failed_operation(code, message):
    return wire.encode({3: 1, 4: {1: code, 2: message}})


class _Http(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Clients hang up, and refuse certificates."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        fcp, raw = self.server.fcp, self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(raw) < size:
            return
        try:
            ((kind, match),) = [
                (k, m) for k, route in _ROUTES.items() if (m := re.fullmatch(route, f"{self.command} {self.path}"))
            ]
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = gzip.decompress(raw) if headers.get("content-encoding") else raw
            fcp.seen.append(seen := Seen(kind, self.path, headers, body, size, self.client_address[1]))
            fault = fcp.faults[kind].pop(0) if fcp.faults[kind] else None
            fault = fault() if callable(fault) else fault
            reply = (
                fault
                if fault not in (None, "truncate")
                else fcp.answer(seen, list(map(urllib.parse.unquote, match.groups())))
            )
        except Exception as error:
            fcp.violations.append((self.path, repr(error)))
            fault, reply = None, 500
        self._reply(reply, whole=fault != "truncate")

    do_GET = do_POST  # noqa: N815

    def _reply(self, reply, whole):
        self.close_connection = isinstance(reply, str) or not whole
        if reply == "stall":
            self.server.fcp.stalled.set()
            self.server.fcp._closing.wait(60)
        elif reply == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        else:
            body, headers = reply if isinstance(reply, tuple) else (reply if isinstance(reply, bytes) else b"", {})
            self.send_response(reply if isinstance(reply, int) else 302 if "Location" in headers else 200)
            for name, value in {"Content-Length": len(body) if whole else len(body) + 1, **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if whole else body[: len(body) // 2])


@contextlib.contextmanager
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"
