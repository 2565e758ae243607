import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from urllib.request import urlopen

import nbformat
import pytest
from jupyter_client.session import Session
from nbformat.sign import NotebookNotary
from websocket import create_connection

from fedkit.cli import main
from fedkit.cli.lab import lessons
from tests.servers import PATIENCE_SECONDS, jupyter_server


@pytest.fixture(autouse=True)
def own_signatures(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path_factory.mktemp("data")))


def test_jupyter_trusts_the_lessons_and_nothing_else_in_their_folder(tmp_path):
    notebook = nbformat.read(lessons()[1], as_version=4)
    notebook.cells[0].source += "From a stranger."
    nbformat.write(notebook, tmp_path / lessons()[1].name)
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    with NotebookNotary() as notary:
        trusted = [notary.check_signature(nbformat.read(path, as_version=4)) for path in sorted(tmp_path.iterdir())]
    assert trusted == [lesson != lessons()[1] for lesson in lessons()]


def test_copies_the_lessons_but_never_over_edits(tmp_path):
    folder = tmp_path / "my course [1]"
    assert main(["lab", str(folder), "--copy-only"]) == 0
    first, *_, last = (folder / lesson.name for lesson in lessons())
    first.write_text("my work")
    last.unlink()
    assert main(["lab", str(folder), "--copy-only"]) == 0
    assert first.read_text() == "my work"
    assert last.read_bytes() == lessons()[-1].read_bytes()


def test_a_file_in_the_folders_place_is_a_plain_error(tmp_path, capsys):
    (tmp_path / "taken").write_text("")
    assert main(["lab", str(tmp_path / "taken"), "--copy-only"]) == 2
    assert "taken" in capsys.readouterr().err


def test_the_root_must_hold_the_lessons(tmp_path, capsys):
    assert main(["lab", str(tmp_path / "lessons"), "--root", str(tmp_path / "elsewhere")]) == 2
    assert "--root must be" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_any_name_can_be_printed_into_a_pipe_with_the_code_page_of_windows(tmp_path):
    command = [sys.executable, "-m", "fedkit", "lab", tmp_path / "Łódź", "--copy-only"]
    assert "Łódź" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`fedkit lab`, with its environment not activated, and with one lesson there already."""
    folder = tmp_path_factory.mktemp("course")
    (folder / "my lessons").mkdir()
    shutil.copy(lessons()[1], folder / "my lessons")
    others = [entry for entry in os.get_exec_path() if not shutil.which("tensorboard", path=entry)]
    command = ["fedkit", "lab", "my lessons", "--root", "."]
    with jupyter_server(command, folder, PATH=os.pathsep.join(others), TMPDIR=str(folder)) as started:
        yield started


def connect(server, service, socket):
    """Start a kernel or a terminal, and open the WebSocket to it."""
    port, token = server
    address, query = f"127.0.0.1:{port}", f"?token={token}"
    with urlopen(f"http://{address}/api/{service}{query}", b"{}") as reply:
        path = socket.format(**json.load(reply))
    return closing(create_connection(f"ws://{address}/{path}{query}", PATIENCE_SECONDS))


def test_it_opens_on_the_start_page(server):
    port, token = server
    with urlopen(f"http://127.0.0.1:{port}/?token={token}") as reply:
        assert "/lab/tree/my%20lessons/00_start_here.ipynb" in reply.url


def test_the_server_trusts_a_lesson_that_came_with_a_course(server):
    (port, token), deadline = server, time.monotonic() + PATIENCE_SECONDS

    def is_trusted():
        with urlopen(f"http://127.0.0.1:{port}/api/contents/my%20lessons/{lessons()[1].name}?token={token}") as reply:
            cells = json.load(reply)["content"]["cells"]
        return {cell["metadata"]["trusted"] for cell in cells if cell["cell_type"] == "code"} == {True}

    while not is_trusted():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_notebook_finds_tensorboard_and_is_quiet(server):
    code = """
%load_ext tensorboard
%tensorboard --logdir . --host 127.0.0.1 --port 0
import os, tensorboard.manager
assert len(tensorboard.manager.get_all()) == 1 and os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
"""
    request = Session().msg("execute_request", {"code": code, "silent": False}) | {"channel": "shell"}
    with connect(server, "kernels", "api/kernels/{id}/channels") as kernel:
        kernel.send(json.dumps(request, default=str))
        while (message := json.loads(kernel.recv()))["msg_type"] != "execute_reply":
            assert message["msg_type"] != "stream", message["content"]
    assert message["content"]["status"] == "ok"


def test_a_terminal_finds_fedkit(server):
    shown = ""
    with connect(server, "terminals", "terminals/websocket/{name}") as terminal:
        terminal.send(json.dumps(["stdin", "fedkit inspect --help\r"]))
        while not re.search("usage|not found|not recognized", shown):
            shown += str(json.loads(terminal.recv())[1])
    assert "usage" in shown
