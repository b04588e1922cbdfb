"""No decision is lost: to a kill, to a second writer, to a merge, or to a later release."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import dpmask_nb as dp
from dpmask_nb.screen.rows import StudyRows
from dpmask_nb.studies.file import StudyFile
from dpmask_nb.studies.store import Remark, Store

FIXTURE = Path(__file__).parents[1] / "fixtures/study-v1"
WRITER = """
import sys
from pathlib import Path
from dpmask_nb.studies.changes import Entry, as_batch
from dpmask_nb.studies.following import Transcript
from dpmask_nb.studies.store import Store

store, name = Store(Path(sys.argv[1])), sys.argv[2]
for number in range(int(sys.argv[3])):
    lesson = Transcript(f"{name} {number}", ["T"] * 500, ["Why?"] * 500)
    store.add(*as_batch([Entry(lesson, turn, "ask", "column") for turn in range(500)], "s", "Ana", store.next_time()))
    print(lesson.digest, flush=True)
"""


def writer(folder, name, batches):
    command = [sys.executable, "-c", WRITER, folder, name, str(batches)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_killed_writer_leaves_each_batch_whole_or_absent(tmp_path):
    confirmed = set()
    for attempt in range(6):
        with writer(tmp_path, f"attempt {attempt}", 10_000) as process:
            confirmed.add(process.stdout.readline().strip())
            time.sleep(0.013 * attempt)
            process.kill()
            confirmed.update(process.stdout.read().split())
        sizes = Store(tmp_path).decisions()["transcript"].value_counts()
        assert set(sizes) == {500} and confirmed <= set(sizes.index)


@pytest.mark.slow
def test_two_writers_at_once_both_keep_everything(tmp_path):
    with writer(tmp_path, "one", 15) as one, writer(tmp_path, "two", 15) as two:
        assert (one.wait(), two.wait()) == (0, 0)
    assert len(Store(tmp_path).decisions()) == 2 * 15 * 500


def test_the_first_version_of_a_study_opens_whole(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "study")
    study = dp.load_study(folder)
    decisions = study.decisions()
    assert decisions[["turn", "coder", "code_as_typed", "code", "reason", "status"]].to_numpy().tolist() == [
        [2, "Ana", "q", "ask", "own choice", "counts"],
        [3, "Ana", "tell", "tell", "own choice", "replaced"],
        [2, "Ben", "q", "ask", "own choice", "counts"],
        [3, "Ben", "q", "ask", "own choice", "replaced"],
        [3, "Ana", "tell", "tell", "disagreement", "counts"],
        [4, "Ana", "ask", "ask", "audit", "counts"],
    ]
    turns = study.turns()
    assert turns["label"].fillna("").tolist() == ["", "ask", "tell", "ask"]
    assert turns["audit_probability"].fillna(0).tolist() == [0, 0, 0, 1]


def test_a_store_from_a_later_release_or_another_program_is_refused_and_left_alone(desk):
    desk.record()
    path = desk.folder / "decisions/Ana.sqlite"
    for pragma, message in ("user_version = 3", "later release"), ("application_id = 7", "not a store of decisions"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"PRAGMA {pragma}")
        before = path.read_bytes()
        with pytest.raises(dp.InputError, match=message):
            desk.record()
        assert path.read_bytes() == before


def test_a_new_decision_comes_after_those_of_a_clock_that_is_fast(desk):
    desk.record()
    with closing(sqlite3.connect(desk.folder / "decisions/Ben.sqlite")) as connection, connection:
        connection.execute("UPDATE decisions SET time = '2999-01-01T00:00:00.000000+00:00'")
    assert Store(desk.folder / "decisions").next_time() == "2999-01-01T00:00:00.000001+00:00"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_all_that_is_written_is_as_private_as_the_transcripts(desk):
    for path in desk.folder.glob("chats/*"):
        path.chmod(0o600)
    before = set(desk.folder.rglob("*"))
    desk.study.run()
    desk.study.audit(rows=5)
    desk.study.review(rows=5, disputed=0)
    written = [path for path in set(desk.folder.rglob("*")) - before if path.is_file()]
    assert len(written) > 20
    assert [path for path in written if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_store_of_the_first_version_gains_remarks_and_loses_nothing(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "study")
    store = Store(folder / "decisions")
    decisions, draws = store.decisions(), store.draws()
    store.add("Ana", [], remarks=[Remark("1", "moves", "Ana", decisions["transcript"][0], 0, "2030", "note", "Hm")])
    assert store.decisions().equals(decisions) and store.draws() == draws
    assert store.remarks()["value"].tolist() == ["Hm"]


def test_the_second_version_of_a_study_opens_whole(tmp_path):
    folder = shutil.copytree(FIXTURE.with_name("study-v2"), tmp_path / "study")
    decisions = dp.load_study(folder).decisions()
    assert decisions[["turn", "code", "reason", "suggestion", "status"]].to_numpy().tolist() == [
        [2, "ask", "random", "", "counts"],
        [2, "tell", "random", "", "undone"],
        [3, "tell", "suggested", "ask", "counts"],
    ]
    rows = StudyRows(StudyFile.read(folder), "moves", "Ana")
    assert rows.codes == ["ask", "tell"] and rows.coding.codebook.descriptions == {"ask": ("A question", ("Why?",))}
    assert (rows.remark(2, "note"), rows.remark(2, "flag")) == ("Or a hint?", "yes")
    assert rows.was_seen.tolist() == [False, False, True, True]
