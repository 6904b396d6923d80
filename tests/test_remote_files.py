"""Corpora and lists on a server. Their counts are cached by what identifies their content."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

import tokengraft
from tokengraft import InputError


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self):
        server = self.server
        if (body := server.files.get(self.path.partition("?")[0])) is None:
            self.send_error(404)
            return
        tag, status = hashlib.md5(body).hexdigest(), 200
        size, asked = len(body), self.headers.get("range")
        if asked and server.has_ranges:
            first, last = map(int, asked.partition("=")[2].split("-"))
            body, status = body[first : last + 1], 206
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 206:
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{size}")
        if server.has_tags:
            self.send_header("ETag", f'"{tag}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = _answer  # noqa: N815


@pytest.fixture
def server(cold_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}", {}
        server.has_ranges = server.has_tags = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("has_tags", [True, False])
@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.txt.gz?key=1", gzip.compress)])
def test_a_file_is_counted_again_only_when_it_changes(
    server, tmp_path, has_ranges, has_tags, name, pack
):
    server.has_ranges, server.has_tags = has_ranges, has_tags

    def count():
        report = tokengraft.count([f"{server.url}/{name}"], tmp_path / "counts.parquet")
        return report.words, report.cached

    path = "/" + name.partition("?")[0]
    server.files[path] = pack(b"aa bb cc\n" * 9000)
    assert [count(), count()] == [(27000, False), (27000, True)]
    server.files[path] = pack(b"aaaa bbb\n" * 9000)  # as many bytes
    assert count() == (18000, False)


def test_a_recipe_reads_its_corpus_list_and_evaluation_from_a_server(server, recipe, corpus):
    server.files = {"/a.txt": corpus.read_bytes(), "/words.txt": "їжак\nґанок\n".encode()}
    local = tokengraft.adapt(recipe())
    url = f"{server.url}/a.txt"
    remote = tokengraft.adapt(recipe(donor={"corpus": [url]}, evaluate=[url]))
    assert remote.fingerprint == local.fingerprint
    assert remote.texts[0].change_percent < -10
    listed = tokengraft.adapt(recipe(donor={"words": f"{server.url}/words.txt"}))
    assert [entry.tokens_after for entry in listed.donors[0].entries] == [1, 1]


def test_what_cannot_be_fetched_is_named(server, tmp_path):
    with pytest.raises(InputError, match=r"a\.txt could not be downloaded"):
        tokengraft.count([f"{server.url}/a.txt"], tmp_path / "counts.parquet")
    with pytest.raises(InputError, match="Download the counts"):
        tokengraft.count({"counts": f"{server.url}/a.parquet"}, tmp_path / "counts.parquet")
    if not find_spec("s3fs"):
        with pytest.raises(InputError, match=r"needs another package.*s3fs"):
            tokengraft.count(["s3://bucket/a.txt"], tmp_path / "counts.parquet")
