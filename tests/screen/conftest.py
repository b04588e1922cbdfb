import re
import subprocess
import sys
import time

import pytest

import dpmask_nb as dp
from dpmask_nb.screen.study_screen import StudyScreen

CODEBOOK = """\
Code,Definition,Examples
sharing,Gives a fact or an idea,the pond was 18 degrees
negotiating,Agrees or disagrees or asks why,are you sure
regulating,Plans the work,you check june
maintaining,Keeps the group going,nice one
other,Anything else,
"""
STUDY = """\
transcripts: chats
schemes:
  acts:
    codebook: codebook.csv
    model: instant
    settings: {{backbone: '{backbone}'}}
coders: [Ana, Ben]
"""


@pytest.fixture(scope="session")
def sample_backbone(tmp_path_factory):
    from dpmask_nb.training.toys import toy_backbone

    return toy_backbone(dp.load_sample()["text"], tmp_path_factory.mktemp("backbone"), "encoder")


@pytest.fixture
def folder(tmp_path, sample_backbone):
    """A study of the sample's talk, with a codebook and no coded rows."""
    (tmp_path / "chats").mkdir()
    for name, chat in dp.load_sample().groupby("dialogue"):
        chat[["speaker", "text"]].head(40).to_csv(tmp_path / f"chats/{name}.csv", index=False)
    (tmp_path / "codebook.csv").write_text(CODEBOOK, encoding="utf-8")
    (tmp_path / "study.yaml").write_text(STUDY.format(backbone=sample_backbone), encoding="utf-8")
    return tmp_path


class InThisProcess:
    """The real learning, with no process around it: it catches up whenever it is told anything."""

    def __init__(self):
        from dpmask_nb.screen.messages import Knowledge

        self.knowledge = Knowledge()

    def start(self, turns, settings):
        from dpmask_nb.screen.learning import Learning

        self.learning = Learning(turns, settings)

    def teach(self, examples):
        self.learning.examples = examples
        self.catch_up()

    def wish(self, wishes):
        self.learning.wishes = wishes
        self.catch_up()

    def catch_up(self):
        while self.learning.step():
            pass
        self.knowledge = self.learning.knowledge

    def close(self):
        pass


class Tab:
    """What a page does: it asks, and keeps the last view."""

    def __init__(self, screen, name="tab"):
        self.screen, self.name, self.view, self.received = screen, name, {}, []
        self.ask("refresh")

    def ask(self, action, **fields):
        request = {"tab": self.name, "number": 0, "action": action, "card": self.view.get("serial"), **fields}
        self.view = self.screen.answer(request)
        self.received.append(self.view)
        return self.view

    def code(self, *codes):
        """Code the row that is up, and give its conversation and text."""
        card = self.card
        assert not self.ask("code", codes=list(codes))["notice"]
        return card["conversation"], card["turn"]["text"]

    @property
    def card(self):
        return self.view["card"]


@pytest.fixture
def open_tab(folder, monkeypatch):
    """Open the study's screen anew, or another tab on a screen that is open."""
    monkeypatch.setattr("dpmask_nb.screen.study_screen.Learner", InThisProcess)

    def open_tab(coder="Ana", screen=None):
        screen = screen or StudyScreen(folder / "study.yaml", "acts", coder)
        return Tab(screen, name=str(len(screen.tabs)))

    return open_tab


@pytest.fixture
def sheet_tab():
    return lambda *args, **kwargs: Tab(dp.review_widget(*args, **kwargs).screen)


@pytest.fixture
def serve(folder):
    """Start `dpmask code` in the study's folder, and give the process and its address."""
    processes = []

    def serve(*arguments, **popen):
        program = "import sys; from dpmask_nb.cli.main import main; sys.exit(main())"
        command = [sys.executable, "-c", program, "code", *arguments]
        processes.append(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **popen))
        found = (re.search(r"http://\S+", line) for line in processes[-1].stdout)
        return processes[-1], next(filter(None, found))[0]

    yield serve
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def eventually():
    def eventually(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return found

    return eventually
