import hashlib
import http.server
import threading

import pytest

from fsl_jax import UserError
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.downloads import Download
from tests.data import layouts
from tests.data.layouts import SPLIT_OF, contents, load, noise, write


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = (self.server.root / self.path[1:]).read_bytes()
        status, promised, sent = self.server.answer(content)
        self.send_response(status)
        self.send_header("Content-Length", str(promised))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


def honest(content):
    return 200, len(content), content


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves the benchmark `toy` on loopback. As with tiered-ImageNet, its labels have no checksum."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    layouts.tiered_png(root := tmp_path / "served", noise(SPLIT_OF))
    checksums = {
        file.name: None if "labels" in file.name else f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
        for file in sorted(root.iterdir())
    }
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.answer, server.asked = root, honest, []
        server.download = Download("toy", f"http://127.0.0.1:{server.server_port}/", checksums, "for tests only")
        monkeypatch.setitem(BENCHMARKS, "toy", Benchmark("Toy", download=server.download))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_benchmark_with_no_path_is_fetched_once(host, capsys):
    fetched = contents(load("", "toy"))
    assert capsys.readouterr().err.startswith(
        f"Downloading from {host.download.address} to {host.download.folder}.\nTerms: for tests only\n"
        "test_images_png.pkl: 0.0 MB\n"
    )
    assert fetched == contents(load("", "toy")) == contents(load(host.root))
    assert len(host.asked) == 6


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda content: (200, len(content), content[:100]), "cut short"),
        (lambda content: honest(content[::-1]), "published checksum"),
        (lambda _: honest(b"<html>Quota exceeded"), "a web page"),
        (lambda _: (404, 0, b""), "404 Not Found"),
    ],
)
def test_a_bad_answer_leaves_no_file(answer, message, host):
    host.answer = answer
    with pytest.raises(UserError, match=message):
        load("", "toy")
    assert not list(host.download.folder.iterdir())
    host.answer = honest
    assert contents(load("", "toy")) == contents(load(host.root))


def test_a_file_with_no_checksum_is_not_kept_when_cut_short(host):
    host.answer = lambda content: (200, len(content), content[:-1] if b"label" in content else content)
    with pytest.raises(UserError, match=r"test_labels\.pkl could not be downloaded: the transfer was cut short"):
        load("", "toy")
    assert [file.name for file in host.download.folder.iterdir()] == ["test_images_png.pkl"]


def test_offline_it_says_which_file_to_put_where_and_checks_it(host):
    host.shutdown()
    host.server_close()
    with pytest.raises(UserError, match="cannot be reached") as error:
        load("", "toy")
    assert f"put these files in {host.download.folder}:" in str(error.value)
    for file in host.root.iterdir():
        assert host.download.address + file.name in str(error.value)
        write(host.download.folder / file.name, file.read_bytes())
    assert contents(load("", "toy")) == contents(load(host.root))
    write(host.download.folder / "val_images_png.pkl", b"other bytes")
    with pytest.raises(UserError, match=r"val_images_png\.pkl does not have the published checksum"):
        load("", "toy")
