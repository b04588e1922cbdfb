"""`dpmask code` answers only its own user's page, and has nothing else to give."""

import asyncio
import http.client
import json
import os
import signal
from urllib.parse import urlsplit

import psutil
import pytest
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect

import dpmask_nb as dp
from dpmask_nb.cli.main import main

pytestmark = pytest.mark.slow


def get(address, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, dict(response.getheaders()), response.read()


def over_socket(address, *messages, **headers):
    async def talk():
        socket = await websocket_connect(HTTPRequest(f"{address.replace('http', 'ws', 1)}socket", headers=headers))
        answers = []
        for message in messages:
            await socket.write_message(message)
            answers.append(json.loads(await socket.read_message()))
        socket.close()
        return answers

    return asyncio.run(talk())


def test_every_guard(serve):
    process, address = serve("--no-browser")
    own = urlsplit(address).path
    listening = [each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == ["127.0.0.1"]

    status, headers, _ = get(address, own)
    assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"] and "Set-Cookie" not in headers
    refused = ["/", "/page.js", "/study.yaml", f"{own[:-2]}/", "/open/x", f"/open{own[:-1]}", "/%C3%A9/"]
    refused += [own + name for name in ("study.yaml", "chats/group-1.csv", "server.py", "..%2Ferrors.py", "../../x")]
    assert {get(address, path)[0] for path in refused} <= {403, 404}
    assert get(address, own, Host="elsewhere.invalid")[0] == 403

    hello = json.dumps({"tab": "1", "number": 1, "action": "refresh"})
    for wrong, headers in (address[:-2] + "/", {}), (address, {"Origin": "http://elsewhere.invalid"}):
        with pytest.raises(HTTPClientError, match="403"):
            over_socket(wrong, hello, **headers)
    *bad, view = over_socket(address, "{", "[]", hello)
    assert all("not understood" in answer["notice"] for answer in bad) and view["card"]


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for a browser is a shell script")
def test_the_browser_gets_a_ticket_that_works_once(serve, folder, eventually):
    browser = folder / ".browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > "{folder}/.opened"\n')
    browser.chmod(0o700)
    _, address = serve(env=os.environ | {"BROWSER": str(browser)})
    ticket = eventually(lambda: (folder / ".opened").exists() and (folder / ".opened").read_text().strip())
    own, path = urlsplit(address).path, urlsplit(ticket).path
    assert own not in ticket and get(address, path)[1]["Location"] == own and get(address, path)[0] == 403


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_the_learner_ends_with_the_server(serve, eventually, stop):
    process, _ = serve("--no-browser", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    [learner] = psutil.Process(process.pid).children()
    process.send_signal(stop)
    assert process.wait(30) == (0 if stop == signal.SIGINT else -stop)
    eventually(lambda: not learner.is_running() or learner.status() == psutil.STATUS_ZOMBIE)


def test_a_folder_and_a_codebook_start_a_study_that_the_same_command_reopens(serve, folder, monkeypatch, capsys):
    (folder / "study.yaml").unlink()
    command = ["chats", "--codebook", "codebook.csv", "--coder", "Jo Ng", "--except-speaker", "Dex", "--no-browser"]
    for _ in range(2):
        process, address = serve(*command)
        [view] = over_socket(address, json.dumps({"tab": "1", "number": 1, "action": "refresh"}))
        assert "Jo Ng" in view["scheme"]["title"] and len(view["scheme"]["codes"]) == 5
        process.kill()
    turns = dp.load_study(folder).turns()
    assert turns["codable"].tolist() == turns["speaker"].ne("Dex").tolist()

    monkeypatch.chdir(folder)
    for wrong, message in [
        (["--coder", "Jo"], "list them under coders"),
        (["chats", "--codebook", "chats/group-1.csv"], "does not have the codebook"),
        (["chats", "--only-speaker", "Dex"], "study.yaml"),
        (["--port", "99999"], "Cannot listen"),
    ]:
        assert main(["code", "--no-browser", *wrong]) == 1 and message in capsys.readouterr().err
