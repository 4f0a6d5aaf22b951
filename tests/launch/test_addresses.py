"""Requests for a cluster that are refused without one."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import TINY, free_ports
from unstyle import InputError, doctor, submit, train

REQUEST = {"method": "erm", "target": "striped"}


class Refuser(BaseHTTPRequestHandler):
    default_request_version = "HTTP/1.0"  # to answer with a status line, as a dashboard does


@pytest.fixture
def web_server():
    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"


def test_a_dashboard_without_its_scheme_is_refused(web_server, shards, tmp_path):
    with pytest.raises(InputError, match=f"give http://{web_server}"):
        train(**REQUEST, data=shards, out=tmp_path, address=web_server, settings=TINY)


def test_a_refused_address_promises_no_log_and_leaves_no_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    caplog.set_level("INFO", "unstyle")
    [finding] = doctor(address=f"127.0.0.1:{free_ports(1)[0]}")
    assert "no Ray answers" in finding.detail
    assert "workers.log" not in caplog.text
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("train", REQUEST | {"settings": {"stesp": 2}}, "did you mean 'steps'"),
        ("sweep", {"file": {"methods": "erm", "search": {"dropout": [2]}}}, "dropout cannot be 2"),
        ("train", REQUEST | {"method": "only-on-the-cluster"}, "no Ray answers"),
    ],
)
def test_a_jobs_settings_are_checked_before_it_is_submitted(command, arguments, message):
    nobody = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match=message):
        submit(command, address=nobody, data="shards", out="run", **arguments)
