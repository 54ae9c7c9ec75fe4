"""`darknet pull`, against a server on this machine."""

import hashlib
import io
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest
from support.command_line import darknet

from darknet_py.cli import main
from darknet_py.formats.download import download
from darknet_py.formats.published import PUBLISHED, Published
from darknet_py.formats.web import open_url

REAL = dict(PUBLISHED)
BODY = bytes(range(256)) * 4096
REPLIES = {
    "/good": BODY,
    "/altered": BODY[:-1] + b"!",
    "/short": BODY[:1000],
    "/long": BODY + b"!",
    "/stalls": BODY[:1000],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.logins.append(self.headers["Authorization"])
        if self.path in ("/moved", "/elsewhere"):
            self.send_response(302)
            self.send_header("Location", "/good" if self.path == "/moved" else self.server.other_url)
            self.end_headers()
        elif self.path == "/garbled":
            self.wfile.write(b"not HTTP\r\n")
        elif self.path in REPLIES:
            self.send_response(200)
            self.send_header("Content-Length", max(len(BODY), len(REPLIES[self.path])))
            self.end_headers()
            self.wfile.write(REPLIES[self.path])
        elif self.path != "/silent":
            self.send_error(404)
        if self.path in ("/stalls", "/silent"):
            self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Replace the table of real addresses with one model, `toy`, whose paths `server.publish` sets."""
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, mock.patch.dict(PUBLISHED, clear=True):

        def publish(*paths):
            urls = tuple(server.url + path for path in paths)
            PUBLISHED["toy"] = Published(len(BODY), hashlib.sha256(BODY).hexdigest(), urls)

        server.url = f"http://127.0.0.1:{server.server_port}"
        server.asked, server.finished, server.publish = [], threading.Event(), publish
        server.logins, server.other_url = [], f"http://localhost:{server.server_port}/good"
        publish("/good")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_saves_the_file_and_prints_its_path(tmp_path):
    run = darknet("pull", "toy", "-outdir", "my models/new")
    assert (run.status, run.out) == (0, os.path.normpath("my models/new/toy.weights\n"))
    assert [path.read_bytes() for path in (tmp_path / "my models/new").iterdir()] == [BODY]


def test_does_not_download_twice(server):
    assert darknet("pull", "toy").status == darknet("pull", "TOY.weights").status == 0
    assert server.asked == ["/good"]


def test_tries_each_address_and_follows_redirects(server, tmp_path):
    server.publish("/missing", "/short", "/moved", "/never")
    assert darknet("pull", "toy").status == 0
    assert server.asked == ["/missing", "/short", "/moved", "/good"]
    assert (tmp_path / "toy.weights").read_bytes() == BODY


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/missing", "404"),
        ("/altered", "checksum"),
        ("/short", f"only 1000 of {len(BODY)} bytes"),
        ("/long", "more than"),
        ("/garbled", "not HTTP"),
        ("/stalls", "no answer for 1 s"),
        ("/silent", "no answer for 1 s"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(server, tmp_path, path, cause):
    run = darknet("pull", "toy", "-url", server.url + path, "-timeout", 1)
    assert (run.status, run.out) == (1, "")
    assert cause in run.err.partition("error: ")[2]
    assert not list(tmp_path.iterdir())


@pytest.fixture
def looked_up(monkeypatch):
    """The names given to the resolver, which takes every one for this machine."""
    names, resolve = [], socket.getaddrinfo

    def on_loopback(name, *rest):
        names.append(name)
        return resolve("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    return names


@pytest.mark.parametrize(("path", "is_sent_on"), [("/moved", True), ("/elsewhere", False)])
def test_a_login_goes_to_its_own_host_alone(server, looked_up, path, is_sent_on):
    run = darknet("pull", "toy", "-url", server.url.replace("//", "//Aladdin:open%20sesame@") + path)
    assert run.status == 0
    login = "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # the example in RFC 7617
    assert server.logins == [login, login if is_sent_on else None]
    assert set(looked_up) <= {"127.0.0.1", "localhost"}
    assert "sesame" not in run.err


@pytest.mark.parametrize(
    "login", ["me:se/cret@", "me:1/secret@", "me:a@secret/b@", "me:se#cret@", "me:secret%40"]
)
def test_a_login_that_could_be_taken_for_the_host_is_refused(server, looked_up, login):
    run = darknet("pull", "toy", "-url", server.url.replace("//", f"//{login}") + "/good")
    assert (run.status, looked_up) == (1, [])
    assert "%2F" in run.err
    assert "cret" not in run.err


def test_a_login_that_is_not_offered_waits_to_be_asked_for(server):
    """As for a camera, which may want a digest so that its password never travels."""
    open_url(server.url.replace("//", "//me:secret@") + "/good", 5).close()
    assert server.logins == [None]


def test_a_url_without_a_scheme_is_reported():
    run = darknet("pull", "toy", "-url", "toy.weights")
    assert run.status == 1
    assert "unknown url type" in run.err


def test_the_file_gets_its_name_only_when_it_is_checked(tmp_path):
    listings = []

    def interrupt(_):
        listings.append(list(tmp_path.glob("toy*")))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download(PUBLISHED["toy"], tmp_path / "toy.weights", timeout=5, overwrite=False, progress=interrupt)
    assert listings == [[]]
    assert not list(tmp_path.iterdir())


def test_keeps_a_different_file_until_a_good_one_may_replace_it(server, tmp_path):
    mine = tmp_path / "toy.weights"
    mine.write_bytes(BODY[::-1])
    assert "-overwrite" in darknet("pull", "toy").err
    assert darknet("pull", "toy", "-overwrite", "-url", server.url + "/altered").status == 1
    assert mine.read_bytes() == BODY[::-1]
    assert darknet("pull", "toy", "-overwrite").status == 0
    assert mine.read_bytes() == BODY


def test_shows_a_bar_only_on_a_terminal():
    assert "%|" not in darknet("pull", "toy", "-outdir", "piped").err
    with mock.patch.object(sys, "stderr", io.StringIO()) as terminal:
        terminal.isatty = lambda: True
        assert main(["pull", "toy"]) == 0
    assert "%|" in terminal.getvalue()


def test_lists_the_models_and_suggests_one():
    assert darknet("pull").out.split()[:3] == ["toy", "1", "MB"]
    run = darknet("pull", "toi")
    assert run.status == 2
    assert "did you mean 'toy'?" in run.err


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny"])
def test_the_table_describes_the_real_files(shared, name):
    data = (shared / f"models/{name}.weights").read_bytes()
    assert (len(data), hashlib.sha256(data).hexdigest()) == (REAL[name].size, REAL[name].sha256)
