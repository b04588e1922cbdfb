"""Downloads, from a server on this computer. No test reaches GitHub."""

import hashlib
import io
import shutil
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier, Thread
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import pytest

from dpmask_nb.corpora.downloads import Source, fetch, locate
from dpmask_nb.corpora.load import CORPORA, load_corpus
from dpmask_nb.errors import InputError

KEPT = {"LICENSE": b"Free to all.", "train/a.txt": b"a|hello|greet\n", "train/b b.txt": b"b|bye|close\n"}
PUBLISHED = {
    "LICENSE": KEPT["LICENSE"],
    "data/train/a.txt": KEPT["train/a.txt"],
    "data/train/b b.txt": KEPT["train/b b.txt"],
    "data/train/notes.md": b"unwanted",
    "data/train/old/a.txt": b"unwanted",
    "data/train/~$a.txt": b"unwanted",
    "data/dev/a.txt": b"unwanted",
    "code/LICENSE": b"unwanted",
}


def archive(members, compression=ZIP_DEFLATED):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", compression) as zipped:
        zipped.mkdir("repo-1a2b3c")
        for name, content in members.items():
            zipped.writestr(f"repo-1a2b3c/{name}", content)
    return buffer.getvalue()


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Handler(BaseHTTPRequestHandler):
    """Answers as GitHub does: a redirect, and then an archive whose length may be unstated, or else one file."""

    def do_GET(self):
        server = self.server
        if self.path == "/archive.zip":
            self.send_response(302)
            self.send_header("Location", "/download")
            self.end_headers()
            return
        server.requests += 1
        if self.path.startswith("/raw/"):
            body = server.files.get(unquote(self.path.removeprefix("/raw/")))
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")
            return
        server.gate.wait(timeout=20)
        self.send_response(server.status)
        if server.length:
            self.send_header("Content-Length", str(server.length))
        self.end_headers()
        self.wfile.write(server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.length = archive(PUBLISHED), 200, None
        server.requests, server.gate = 0, Barrier(1)
        server.files, server.raw = dict(PUBLISHED), f"http://127.0.0.1:{server.server_port}/raw/"
        server.url = f"http://127.0.0.1:{server.server_port}/archive.zip"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def toy(server):
    listing = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in KEPT.items())
    digest = hashlib.sha256(listing.encode()).hexdigest()
    return Source("toy", server.url, {"data/train/*.txt": "train", "LICENSE": ""}, digest, "Nobody 2025", "CC0")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home for the user's cache, with DPMASK_DATA unset."""
    monkeypatch.delenv("DPMASK_DATA", raising=False)
    for variable in ("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


def test_keeps_only_the_wanted_files_and_shows_terms_and_progress(toy, server, tmp_path, caplog, capsys, monkeypatch):
    monkeypatch.setattr("dpmask_nb.progress.LINE_INTERVAL", 0)
    assert fetch(toy, tmp_path) == tmp_path / "toy"
    assert contents(tmp_path) == {f"toy/{name}": content for name, content in KEPT.items()}
    assert "Nobody 2025" in caplog.text and "CC0" in caplog.text
    assert f"toy: {len(server.body):,} bytes after" in capsys.readouterr().err


def test_second_use_is_silent_and_makes_no_request(toy, server, home, caplog):
    folder = locate(toy)
    caplog.clear()
    assert locate(toy) == folder and folder.is_relative_to(home)
    assert server.requests == 1 and not caplog.text


def test_other_archive_bytes_with_the_same_files_are_accepted(toy, server, tmp_path):
    server.body = archive(dict(reversed(PUBLISHED.items())), ZIP_STORED)
    assert contents(fetch(toy, tmp_path)) == KEPT


def test_entries_that_point_elsewhere_are_ignored(toy, server, tmp_path):
    strays = ["../out.txt", "data/train/../../../out.txt", "data/train/..\\..\\out.txt", "data/train/C:out.txt"]
    server.body = archive(PUBLISHED | dict.fromkeys(strays, b"stray"))
    fetch(toy, tmp_path / "one" / "two")
    assert contents(tmp_path) == {f"one/two/toy/{name}": content for name, content in KEPT.items()}


@pytest.mark.parametrize("top", ["release/", "./", ""])
def test_a_tar_archive_gives_the_same_files_and_no_link(top, toy, server, tmp_path):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tarred:
        for name, content in PUBLISHED.items():
            member = tarfile.TarInfo(top + name)
            member.size = len(content)
            tarred.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo(f"{top}data/train/link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "a.txt"
        tarred.addfile(link)
    tarred_toy = replace(toy, url=server.url.replace(".zip", ".tar.gz"))
    for damaged in buffer.getvalue()[:-60], b"<html>Welcome to the campus network</html>":
        server.body = damaged
        with pytest.raises(InputError, match="Could not download toy"):
            fetch(tarred_toy, tmp_path)
    server.body = buffer.getvalue()
    assert contents(fetch(tarred_toy, tmp_path)) == KEPT


WHOLE = archive(PUBLISHED)
FAULTS = {
    "changed file": ({"body": archive(PUBLISHED | {"data/train/a.txt": b"a|hullo|greet\n"})}, "differ"),
    "extra file": ({"body": archive(PUBLISHED | {"data/train/c.txt": b""})}, "differ"),
    "missing files": ({"body": archive({"LICENSE": KEPT["LICENSE"]})}, "differ"),
    "truncated archive": ({"body": WHOLE[:-40]}, "not a zip"),
    "dropped connection": ({"body": WHOLE[:200], "length": len(WHOLE)}, "Connection broken"),
    "flipped bits": ({"body": archive(PUBLISHED, ZIP_STORED).replace(b"hello", b"hullo")}, "CRC"),
    "sign-in page": ({"body": b"<html>Welcome to the campus network</html>"}, "not a zip"),
    "not found": ({"status": 404}, "404"),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_failed_download_leaves_nothing_and_can_be_retried(toy, server, tmp_path, fault, cause):
    vars(server).update(fault)
    with pytest.raises(InputError, match=f"Could not download toy.*{cause}.*DPMASK_DATA"):
        fetch(toy, tmp_path)
    assert not list(tmp_path.iterdir())
    server.body, server.status, server.length = WHOLE, 200, None
    assert contents(fetch(toy, tmp_path)) == KEPT


@pytest.fixture
def loose_toy(toy, server):
    files = {"data/train/a.txt": "train", "data/train/b b.txt": "train", "LICENSE": ""}
    return replace(toy, url=server.raw, files=files)


def test_single_files_are_fetched_once_each(loose_toy, server, tmp_path):
    assert fetch(loose_toy, tmp_path) == fetch(loose_toy, tmp_path)
    assert contents(tmp_path) == {f"toy/{name}": content for name, content in KEPT.items()}
    assert server.requests == len(KEPT)


@pytest.mark.parametrize(("last", "cause"), [(None, "404.*LICENSE"), (b"Free", "differ")])
def test_one_bad_file_leaves_none_of_the_others(loose_toy, server, tmp_path, last, cause):
    server.files["LICENSE"] = last
    with pytest.raises(InputError, match=f"Could not download toy.*{cause}"):
        fetch(loose_toy, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_source_of_single_files_has_no_wildcards():
    paths = [path for source in CORPORA.values() if source.url.endswith("/") for path in source.files]
    assert paths and not set("".join(paths)) & set("*?[")


def test_refused_connection(toy, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Could not download toy"):
            fetch(replace(toy, url=f"http://127.0.0.1:{deaf.getsockname()[1]}/archive.zip"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_made_is_reported_before_any_request(toy, server, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Could not download toy"):
        fetch(toy, tmp_path / "file" / "cache")
    assert server.requests == 0


def test_a_damaged_cache_is_replaced_but_only_by_a_good_copy(toy, server, tmp_path):
    folder = fetch(toy, tmp_path)
    (folder / "train/a.txt").write_bytes(b"edited")
    server.status = 503
    with pytest.raises(InputError, match="503"):
        fetch(toy, tmp_path)
    assert contents(folder) == KEPT | {"train/a.txt": b"edited"}
    server.status = 200
    assert contents(fetch(toy, tmp_path)) == KEPT and list(tmp_path.iterdir()) == [folder]


def test_simultaneous_downloads_all_succeed(toy, server, tmp_path):
    server.gate = Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(fetch, [toy] * 4, [tmp_path] * 4))
    assert folders == set(tmp_path.iterdir()) and contents(tmp_path / "toy") == KEPT


def test_a_copy_of_the_cache_serves_as_dpmask_data(toy, server, home, tmp_path, monkeypatch, caplog):
    copy = shutil.copytree(locate(toy).parent, tmp_path / "copy")
    (copy / "toy/train/._a.txt").write_bytes(b"left by a Mac")
    monkeypatch.setenv("DPMASK_DATA", str(copy))
    caplog.clear()
    assert locate(toy) == copy / "toy" and not caplog.text

    (copy / "toy/train/a.txt").write_bytes(b"edited")
    assert locate(toy) == copy / "toy" and "differ from the published" in caplog.text
    assert (copy / "toy/train/a.txt").read_bytes() == b"edited" and server.requests == 1


@pytest.mark.parametrize("folder", ["", "absent"])
def test_dpmask_data_without_the_corpus_is_an_error_not_a_download(toy, server, tmp_path, monkeypatch, folder):
    monkeypatch.setenv("DPMASK_DATA", str(tmp_path / folder))
    with pytest.raises(InputError, match=r"DPMASK_DATA is .* has no toy/train"):
        locate(toy)
    assert server.requests == 0


def as_published(name, local):
    """The files of a corpus where its repository keeps them, among others like the repository's own."""
    data = "data" if name == "talkmoves" else f"{name}_data"
    others = ["train_set.txt", "dev/1.txt", "metadata/labels.txt", "train_student.tsv", "train_data_504.xlsx"]
    members = {"README.md": b"unwanted"} | {f"{data}/{other}": b"unwanted" for other in others}
    for path, content in local.items():
        folder = "" if path == "LICENSE" else f"{data}/metadata/" if path.endswith("label_map.txt") else f"{data}/"
        members[folder + path] = content
    return archive(members, ZIP_STORED)


@pytest.mark.parametrize("name", ["swda", "mrda", "oasis", "talkmoves"])
def test_the_real_files_match_the_shipped_digest(corpora, server, tmp_path, name):
    local = contents(corpora / name)
    server.body = as_published(name, local)
    assert contents(fetch(replace(CORPORA[name], url=server.url), tmp_path)) == local


def test_load_corpus_downloads_what_dpmask_data_would_give(corpora, server, home, monkeypatch, caplog):
    server.body = as_published("oasis", contents(corpora / "oasis"))
    monkeypatch.setitem(CORPORA, "oasis", replace(CORPORA["oasis"], url=server.url))
    downloaded = load_corpus("oasis")
    assert server.requests == 1 and "Leech and Weisser" in caplog.text and "GPL" in caplog.text
    monkeypatch.setenv("DPMASK_DATA", str(corpora))
    local = load_corpus("oasis")
    assert all(getattr(downloaded, split).equals(getattr(local, split)) for split in ("train", "val", "test"))
