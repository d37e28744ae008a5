"""Keys, TLS, and requests that are too large, too slow or malformed."""

import gzip
import socket
import ssl
import urllib.parse

import httpx
import pytest
import trustme
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fl_client
from fl_client import InvalidArgumentError, Outcome
from fl_client.serving import wire
from tests.support.paths import DIGITS
from tests.support.raw_device import RawDevice, digits_update, http

CHECK_IN = "/v1/eligibilityevaltasks/app%2Fpop:request"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"host": "0.0.0.0"}, "needs a key"),
        ({"host": "0.0.0.0", "api_key": "k"}, "needs TLS"),
        ({"proxy": "https://fl.example.org"}, "needs a key"),
        ({"proxy": "http://fl.example.org", "api_key": "k"}, "https:// address"),
        ({"cert": "a.pem"}, "both a certificate and its private key"),
        ({"cert": "absent.pem", "key": "absent.pem"}, "Cannot use the certificate"),
        ({"api_key": "k", "status_key": "k"}, "needs another one"),
        ({"api_key": "two words"}, "one word"),
    ],
)
def test_what_would_expose_the_server_is_refused_before_it_serves(serve, arguments, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        serve(**arguments)


def test_a_port_that_is_taken(tmp_path):
    task = {"population": "p", "clients_per_round": 1, "rounds": 1, "output": tmp_path}
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InvalidArgumentError, match="Cannot listen"):
        fl_client.serve(DIGITS / "server_plan.pb", port=taken.getsockname()[1], **task)


def test_a_devices_key_opens_the_protocol_and_nothing_else(serve):
    server = serve(api_key="device-key")
    assert [RawDevice(server.url, key=key).post(CHECK_IN).status_code for key in ("", "x", "device-key")] == [
        401,
        401,
        200,
    ]
    for path in ("/", "/metrics"):
        for headers in ({}, {"x-goog-api-key": "device-key"}, {"Authorization": "Bearer device-key"}):
            assert http().get(server.url + path, headers=headers).status_code == 401
    assert http().get(server.status_url).status_code == 200
    assert http().get(f"{server.url}/healthz").json() == {"status": "ok"}


def test_a_status_key_of_the_operators_is_not_shown(serve):
    server = serve(status_key="mine")
    assert "mine" not in server.status_url
    assert http().get(f"{server.url}/metrics", headers={"Authorization": "Bearer mine"}).status_code == 200


def test_without_a_key_only_local_names_are_answered(serve):
    assert http().get(serve().url, headers={"Host": "rebound.example.org"}).status_code == 400


def test_behind_a_proxy_devices_are_sent_to_the_proxy(serve):
    device = RawDevice(serve(proxy="https://fl.example.org/fl", api_key="k").url, key="k").join()
    assert device.greeting.task_assignment_forwarding_info.target_uri_prefix == "https://fl.example.org/fl/"
    assert device.task.plan.uri.startswith("https://fl.example.org/fl/download/")


def test_a_round_over_tls(serve, tmp_path):
    certificate = (authority := trustme.CA()).issue_cert("localhost")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    server = serve(cert=tmp_path / "cert.pem", key=tmp_path / "key.pem", api_key="k")
    with fl_client.CheckInClient(server.url, state_dir=tmp_path, api_key="k", ca_file=tmp_path / "ca.pem") as client:
        assert client.check_in("app/pop", examples=DIGITS / "examples.tfrecord").outcome is Outcome.SUCCESS
    with pytest.raises(httpx.ConnectError):
        httpx.get(server.url, verify=ssl.create_default_context(), trust_env=False)


def exchange(server, request):
    """What the server says before it closes the connection."""
    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(server.url).port), 20) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def head(path, *lines):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def test_bad_requests_are_refused_and_harm_no_round(serve, monkeypatch):
    monkeypatch.setattr(wire, "STALL_SECONDS", 0.5)
    server = serve(clients_per_round=1)
    device, bomb = RawDevice(server.url).join().start_upload(), gzip.compress(bytes(64 << 20))
    for path in (CHECK_IN, device.upload_path):
        for request, status in (
            (head(path, f"Content-Length: {1 << 40}"), 413),
            (head(path, f"Content-Length: {len(bomb)}", "Content-Encoding: gzip") + bomb[:20_000], 413),
            (head(path, "Content-Length: 100") + b"slow", 408),
            (head(path, "Content-Length: 4", "Content-Encoding: gzip") + b"junk", 400),
            (head(path, "Content-Length: 12", "Content-Encoding: gzip") + bomb[:12], 400),
            (head(path, "Content-Length: 0", "Content-Encoding: br"), 415),
            (head(path, "Content-Length: minus one"), 400),
        ):
            assert exchange(server, request).startswith(b"HTTP/1.1 %d" % status), request[:200]
    for unfinished in (b"", b"POST / HT"):
        assert exchange(server, unfinished) == b""
    with pytest.raises(ConnectionError):
        exchange(server, b"GET / HTTP/1.1\r\nX: " + b"x" * (32 << 20))
    assert RawDevice(server.url).post(CHECK_IN, b"\xff").status_code == 400
    assert RawDevice(server.url).post("/v1/eligibilityevaltasks/other:request").status_code == 404
    assert device.upload().status_code == device.submit().status_code == 200
    assert server.round(1).outcomes == {"SUCCESS": 1}


def test_fuzzed_requests_never_fail_a_handler(serve):
    server = serve(clients_per_round=500, deadline=1e6)
    first = RawDevice(server.url).join()
    seeds = [digits_update(), first.task.SerializeToString(), first.spec.SerializeToString(), b""]

    @settings(max_examples=250, suppress_health_check=list(HealthCheck))
    @given(
        st.integers(0, 10), st.sampled_from(seeds), st.integers(0, 12_000), st.binary(max_size=12), st.text(max_size=5)
    )
    def check(call, seed, position, noise, suffix):
        device = RawDevice(server.url).join().start_upload()
        paths = [CHECK_IN, device.upload_path, f"/v1/operations/{urllib.parse.quote(suffix)}x:cancel"]
        paths += [f"{device.session}:{action}" for action in ("start", "performmultiple", "reportresult")]
        paths += [f"{device.client}:{action}" for action in ("startdataupload", "submit", "abort")]
        paths += [
            f"{device.session}{urllib.parse.quote(suffix)}:start",
            f"{device.client}{urllib.parse.quote(suffix)}:submit",
        ]
        at = position % (len(seed) + 1)
        assert device.post(paths[call], seed[:at] + noise + seed[at + len(noise) :]).status_code < 500
        assert device.submit().status_code < 500
        device.post(f"{device.client}:abort")

    check()
    assert first.contribute().status_code == 200


def test_nothing_stored_names_a_device(serve, tmp_path):
    server = serve(clients_per_round=1, rounds=1)
    (device := RawDevice(server.url).join()).contribute()
    server.ended.result(30)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").iterdir())
    for private in ("127.0.0.1", device.greeting.session_id, device.task.authorization_token):
        assert private.encode() not in stored
