"""TLS, endpoints, the pool, the cache, and the figures."""

import os
import time
from concurrent import futures

import pytest
import trustme

from fl_client import InvalidArgumentError, Outcome
from fl_client.checkin.cache import ResourceCache
from fl_client.checkin.service import segment
from fl_client.checkin.transport import addresses, stats
from tests.support.fcp_server import POPULATION, dead_url
from tests.support.paths import DIGITS
from tests.support.plans import succeeded

EXAMPLES = DIGITS / "examples.tfrecord"


@pytest.fixture
def authority(tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def test_tls_with_a_custom_ca(serve, device, authority, tmp_path):
    server = serve(certificate=authority.issue_cert("localhost"))
    refused = device.check_in(server)
    assert (refused.outcome, server.seen) == (Outcome.NETWORK_ERROR, [])
    assert "`ca_file=FILE`" in refused.message
    server.faults["download"] = ["truncate", "reset"]
    succeeded(device.check_in(server, ca_file=tmp_path / "ca.pem"))


def test_a_certificate_for_another_name(serve, device, authority, tmp_path):
    server = serve(certificate=authority.issue_cert("other.invalid"))
    assert "mismatch" in device.check_in(server, ca_file=tmp_path / "ca.pem").message
    assert server.seen == []


def test_https_to_a_plain_server(server, device):
    assert "handshake failed" in device.check_in(server.url.replace("http", "https")).message


@pytest.mark.parametrize(
    ("url", "from_loopback", "from_afar"),
    [
        ("https://fl.invalid/a?b", True, True),
        ("http://localhost:1/", True, False),
        ("http://[::1]:1", True, False),
        ("https://localhost", True, False),
        ("http://fl.invalid", False, False),
        ("http://localhost.invalid", False, False),
        ("http://localhost:1@fl.invalid", False, False),
        ("https://user:word@fl.invalid", False, False),
        ("https://fl.invalid:99999", False, False),
        ("https://fl.invalid/a\r\nb", False, False),
        ("file:///plan.pb", False, False),
        ("fl.invalid", False, False),
        ("", False, False),
    ],
)
def test_which_urls_may_be_used(url, from_loopback, from_afar):
    assert [addresses.objection(url, allow_loopback=allow) is None for allow in (True, False)] == [
        from_loopback,
        from_afar,
    ]


@pytest.mark.parametrize("way", ["forward_to", "files_at", "redirect"])
def test_a_server_cannot_send_the_device_to_plain_http(server, device, monkeypatch, way):
    """The other name of our own server plays the remote host."""
    monkeypatch.setattr(addresses, "is_loopback", lambda url: "localhost" in url)
    elsewhere = server.url.replace("localhost", "127.0.0.1")
    if way == "redirect":
        server.faults["download"] = [(b"", {"Location": f"{elsewhere}/files/train/plan"})]
    else:
        setattr(server, way, elsewhere)
    assert f"{elsewhere}, which is not encrypted" in device.check_in(server).message
    assert not any("127.0.0.1" in seen.headers["host"] for seen in server.seen)


def test_only_downloads_follow_redirects(server, serve, device):
    server.tasks[0].checkpoint, other = b"", serve()
    server.faults["download"] = [(b"", {"Location": "/files/train/plan"})]
    assert "restores a checkpoint" in device.check_in(server).message
    server.faults["eligibility"] = [(b"", {"Location": other.url})]
    assert "HTTP 302" in device.check_in(server).message
    assert other.seen == []


def test_plain_http_ignores_a_proxy(server, serve, device, monkeypatch):
    proxy = serve()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    succeeded(device.check_in(server))


def test_text_in_a_path_stays_text():
    assert [segment("a/b?c#d é"), segment(".."), segment("a/../b", keep="/")] == [
        "a%2Fb%3Fc%23d%20%C3%A9",
        "%2E%2E",
        "a/%2E%2E/b",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"server": "http://fl.invalid"}, "not encrypted"),
        ({"server": "https://fl.invalid?key=1"}, "a query"),
        ({"server": []}, "URL of a server"),
        ({"server": "https://fl.invalid#region:eu,tier"}, "tag 'tier' in"),
        ({"tags": "region=eu"}, "tag 'region=eu' in"),
        ({"tags": "a:b,,c:d"}, "tag '' in"),
        ({"server": "https://fl.invalid#region:us", "tags": "region:eu"}, "theirs are region:us"),
        ({"api_key": "two words"}, "one word"),
        ({"ca_file": "absent.pem"}, "no such file"),
        ({"ca_file": __file__}, "holds no certificate"),
        ({"connections": 0}, "`connections=` must"),
        ({"threads": 0}, "`threads=` must"),
        ({"state_dir": None}, "state_dir"),
    ],
)
def test_bad_arguments(device, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        device.client(**{"server": "https://fl.invalid", **options})


def test_endpoints_are_picked_by_tag_and_tried_in_turn(serve, device):
    wrong, failing, good = serve(), serve(), serve()
    failing.faults["eligibility"] = [503]
    with dead_url() as dead:
        urls = [f"{wrong.url}#region:us,tier:a", *(f"{url}#Tier:A, region:eu" for url in (dead, failing.url, good.url))]
        with device.client(urls, tags="region:eu,tier:a", retry_delay=600) as client:
            for _ in range(2):
                assert succeeded(client.check_in(POPULATION, examples=EXAMPLES)).endpoint == good.url
            assert (len(wrong.seen), len(failing.seen)) == (0, 1)
            good.faults["upload"] = [500]
            assert client.check_in(POPULATION, examples=EXAMPLES).outcome is Outcome.SERVER_ERROR
            assert client.check_in(POPULATION, examples=EXAMPLES, if_early="go").endpoint == failing.url
    tried = [each.endpoint for each in device.runs[0].transfers if each.phase == "eligibility checkin"]
    assert tried == [dead, failing.url, good.url]


def test_when_every_endpoint_fails_each_is_named(serve, device):
    busy, lost = serve(), serve()
    busy.faults["eligibility"], lost.faults["eligibility"] = [503] * 9, [404] * 9
    result = device.check_in([lost.url, busy.url])
    assert f"{busy.url} got HTTP 503" in result.message
    assert f"{lost.url} got HTTP 404" in result.message
    assert (len(busy.seen), len(lost.seen), result.next_check_in < time.time() + 3600) == (4, 1, True)


def test_threads_share_the_pool(server, device):
    with device.client(server, connections=2) as client, futures.ThreadPoolExecutor(8) as threads:
        names = [POPULATION, "unknown"] * 4
        results = list(threads.map(lambda name: client.check_in(name, examples=EXAMPLES, if_early="go"), names))
        calls = client.call_stats()
    assert [result.outcome for result in results] == [Outcome.SUCCESS, Outcome.SERVER_ERROR] * 4
    assert len({seen.port for seen in server.seen}) < len(server.seen) / 4
    assert (calls["eligibility"].calls, calls["eligibility"].failures, calls["download"].calls) == (8, 0.5, 8)
    own = [seen.kind for seen in server.seen if seen.kind in ("assignment", "submit")]
    assert own == ["assignment", "submit"] * 4, "rounds of one population take turns"


def test_figures_cover_a_window(monkeypatch):
    log, clock = stats.CallLog(), iter(x for n in range(300) for x in (0, n))
    monkeypatch.setattr(stats.time, "perf_counter", lambda: next(clock))
    for number in range(300):
        with log.timing("a", items=4 if number < 44 else 2, packages=3):
            pass
    monkeypatch.undo()
    summary = log.summary()["a"]
    assert (summary.calls, summary.failures, summary.items, summary.packages) == (300, 0, 2, 3)
    assert (summary.p50_seconds, summary.p90_seconds, summary.p99_seconds) == pytest.approx((171.5, 273.5, 296.45))


def test_the_cache_spares_downloads(server, serve, device):
    def downloads(server):
        server.seen.clear()
        succeeded(device.check_in(server))
        return len(server.calls("download"))

    server.cache_seconds = 100
    assert [downloads(server), downloads(server)] == [2, 0]
    damaged, expired = (device.state_dir / "cache").iterdir()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    os.utime(damaged, (0, time.time() + 100))
    os.utime(expired, (0, time.time() - 1))
    assert downloads(server) == 2
    server.cache_seconds = 1000
    assert downloads(server) == 0
    assert expired.stat().st_mtime > time.time() + 500, "a hit renews"
    (other := serve()).cache_seconds = 100
    assert downloads(other) == 2


def test_a_bad_download_is_not_cached(server, device):
    server.cache_seconds, server.faults["download"] = 100, [b"<html>", b"<html>"]
    assert device.check_in(server).outcome is Outcome.INVALID_ARGUMENT
    server.faults.clear()
    succeeded(device.check_in(server))


def test_the_cache_keeps_to_its_size(tmp_path):
    cache = ResourceCache(tmp_path, "server", size_limit=2500)
    for name, seconds in [("a", 300), ("b", 100), ("c", 200)]:
        cache.put(name, bytes(1000), seconds)
    cache.put("huge", bytes(3000), 900)
    assert [name for name in ("a", "b", "c", "huge") if cache.get(name, 100)] == ["a", "c"]


def test_a_version_1_cache_file_is_read(tmp_path):
    path = tmp_path / "189ac1bce29a35aa6ba057e17ea66d15a8eabab73952448de90b3acd978a7b0a"
    path.write_bytes(
        b"fl-client cache 1\n"
        + bytes.fromhex("64879f7d6b960a01909762d911a32d4582c20010c5641ee90278b644a9e3b525")
        + b"plan"
    )
    os.utime(path, (0, time.time() + 100))
    assert ResourceCache(tmp_path, "https://fl.invalid").get("id", 100).content == b"plan"
