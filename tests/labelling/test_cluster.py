"""Labelling on a real Slurm, against the same command on one machine."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.training.toys import toy_turns

DPMASK = str(Path(sys.executable).with_name("dpmask"))
UNFINISHED = Path("there/.dpmask-unfinished")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def archive():
    """Three chunks of rows, in files of three kinds, of which two have one name."""
    for seed, name in enumerate(["spring/day.csv", "autumn/day.csv", "autumn/more.tsv", "autumn/last.xlsx"]):
        path, turns = Path("archive", name), toy_turns(700, seed=seed).drop(columns="label")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".xlsx":
            turns.to_excel(path, index=False)
        else:
            turns.to_csv(path, index=False, sep="," if path.suffix == ".csv" else "\t")


def outputs(folder):
    """The bytes of each output, or for a workbook, which is stamped with the time, its cells."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and ".dpmask" not in path.parts]
    return {
        path.relative_to(folder): pd.read_excel(path, engine="openpyxl").to_csv()
        if path.suffix == ".xlsx"
        else path.read_bytes()
        for path in files
    }


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_a_killed_command_and_a_cancelled_task_resume_to_one_machines_outputs(archive, saved, slurm, capsys):
    assert main(["label", str(saved), "archive", "--out", "here/"]) == 0
    Path("hold").touch()
    asked = ["cpus_per_task=1", "time=10", "setup=echo $SLURM_ARRAY_TASK_ID >> started"]
    asked.append("setup=while [ -e hold ]; do sleep 0.2; done")
    command = ["label", str(saved), "archive", "--out", "there/", "--slurm", *(f"--slurm-option={a}" for a in asked)]
    with subprocess.Popen([DPMASK, *command]) as first:
        try:
            wait_for((UNFINISHED / "slurm/jobs.txt").exists)
        finally:
            first.kill()
    tasks = (UNFINISHED / "slurm/jobs.txt").read_text().split()
    assert [task.partition("_")[2] for task in tasks] == ["0", "1", "2"]
    assert stat.S_IMODE((UNFINISHED / "slurm").stat().st_mode) == 0o700
    wait_for(lambda: Path("started").exists() and len(Path("started").read_text().split()) == 2)
    slurm("scancel", tasks[2])
    Path("hold").unlink()

    assert main(command) == 0
    assert "Coded 2,800 rows" in capsys.readouterr().out
    assert len(Path("started").read_text().splitlines()) == 3  # two of the array, and one for the cancelled chunk
    assert outputs("there") == outputs("here") and len(outputs("here")) == 4
    assert not UNFINISHED.exists() and slurm("squeue", "--noheader") == ""


@pytest.mark.slow
def test_a_task_out_of_time_is_requeued_and_keeps_its_chunks(archive, saved, slurm):
    """A named pipe in a chunk's place holds the task there, until the test takes it away."""
    expected = dp.label_files(saved, "archive", "here/")
    Path("hold").touch()
    setup = "while [ -e hold ]; do sleep 0.2; done"
    call = f"dp.label_files({str(saved)!r}, 'archive', 'there/', slurm={{'tasks': 1, 'setup': [{setup!r}]}})"
    with subprocess.Popen([sys.executable, "-c", f"import dpmask_nb as dp; {call}"]) as command:
        try:
            wait_for((UNFINISHED / "slurm/jobs.txt").exists)
            task = (UNFINISHED / "slurm/jobs.txt").read_text()
            first, second, _ = chunk_files(saved)
            os.mkfifo(second)
            Path("hold").unlink()
            wait_for(first.exists)
            written = first.stat().st_mtime_ns
            Path("hold").touch()
            slurm("scancel", "--signal=USR2", task)  # what Slurm sends when the time is nearly up
            wait_for(lambda: "Restarts=1" in slurm("scontrol", "show", "job", task))
            second.unlink()
            os.link(first, "first")
            Path("hold").unlink()
            assert command.wait(300) == 0
        finally:
            command.kill()
    assert Path("first").stat().st_mtime_ns == written
    assert outputs("there") == outputs("here") and len(expected) == 2800


def chunk_files(saved):
    from dpmask_nb.labelling.chunks import chunks_left

    return list(chunks_left(dp.load_model(saved), dp.read_turns("archive"), UNFINISHED))


@pytest.mark.slow
def test_a_model_in_memory_writes_one_table_after_a_failure(archive, slurm):
    model = dp.make_model("hmm", progress=False).fit(toy_turns(200))
    with pytest.raises(dp.InputError, match=r"(?s)3 chunk.*nothing was written.*One says.*cuda:99"):
        dp.label_files(model, "archive", "there.csv", slurm={"tasks": 1, "device": "cuda:99"})
    assert not Path("there.csv").exists()
    there = dp.label_files(model, "archive", "there.csv", slurm={"tasks": 2, "cpus_per_task": 1})
    pd.testing.assert_frame_equal(there, dp.label_files(model, "archive", "here.csv"))
    assert Path("there.csv").read_bytes() == Path("here.csv").read_bytes()
    assert not list(Path().glob(".*unfinished"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "message"),
    [({"partition": "none"}, "Slurm refused"), ({"gpu": 1}, "Unavailable parameter"), ({"time": "2:00:00"}, "minutes")],
)
def test_a_bad_request_gets_a_message_and_leaves_nothing(archive, saved, slurm, asked, message):
    with pytest.raises(dp.InputError, match=message):
        dp.label_files(saved, "archive", "there/", slurm=asked)
    assert not list(Path("there").rglob("*.*"))


def test_mistakes_are_found_before_any_file_is_read(monkeypatch, capsys):
    mistakes = [({"tasks": 0}, "tasks is a whole number"), ("gpu", "True, or a dict"), ({"device": "gpu"}, "cuda:N")]
    for asked, message in mistakes:
        with pytest.raises(dp.InputError, match=message):
            dp.label_files("model", "archive", "there/", slurm=asked)
    assert main(["label", "model", "archive", "--out", "there/", "--slurm-option", "tasks=2"]) == 1
    assert "Add --slurm" in capsys.readouterr().err
    monkeypatch.setenv("PATH", "")
    with pytest.raises(dp.InputError, match="has no Slurm"):
        dp.label_files("model", "archive", "there/", slurm=True)
