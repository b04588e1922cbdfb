"""Whole sweeps, with real kernels, real signals and a real Slurm."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pytest

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.models.registry import USER_MODELS
from dpmask_nb.sweeps.experiment import run_experiment
from dpmask_nb.sweeps.workers import Job, run_here

DPMASK = str(Path(sys.executable).with_name("dpmask"))
PLUGIN = """
import itertools, os, pathlib, time, warnings
import dpmask_nb as dp
from IPython.display import display

def pausing(windows, labels, settings):
    "Masks nothing, and shows the talk. Seed 0 waits in its third round while there is a file called hold."
    pathlib.Path(f"started-{settings.seed}-{os.getpid()}").touch()
    talk = " ".join(windows[0].texts) + " zqword"
    print(talk), display(talk), warnings.warn(talk)
    calls = itertools.count()

    def mask_probs(window):
        while next(calls) >= 2 * len(windows) and settings.seed == 0 and os.path.exists("hold"):
            pathlib.Path("held").touch()
            time.sleep(0.1)
        return [0] * len(window.words)

    return mask_probs

def broken(*_):
    if not os.path.exists("mended"):
        raise ZeroDivisionError("the strategy is broken")
    return lambda window: [0] * len(window.words)

def editing(windows, labels, settings):
    pathlib.Path(f"started-{settings.seed}-here").touch()
    dp.load_sample()[:-1].to_csv("coded.csv", index=False)
    return lambda window: [0] * len(window.words)

dp.add_strategy("editing", editing)
dp.add_strategy("pausing", pausing)
dp.add_strategy("broken", broken)
"""


@pytest.fixture
def grid(tmp_path, monkeypatch, backbone):
    """Writes a grid in a new working folder, and returns the settings that it shares."""
    (tmp_path / "my sweep").mkdir()
    monkeypatch.chdir(tmp_path / "my sweep")
    Path("mine.py").write_text(PLUGIN)
    settings = {"backbone": backbone, "rounds": 4, "patience": 4, "device": "cpu"}

    def write(**keys):
        common = {"data": "sample", "fractions": 0.3, "plugins": "mine.py", "settings": settings}
        Path("grid.yaml").write_text(json.dumps(common | keys))
        return settings

    yield write
    Path("hold").unlink(missing_ok=True)
    USER_MODELS.clear()


def start(*flags):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([DPMASK, "sweep", "grid.yaml", *flags], **pipes)


def ended(sweep, status=0):
    out, errors = sweep.communicate(timeout=400)
    assert sweep.returncode == status, errors
    return out, errors


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def starts(seed):
    return len(list(Path().glob(f"started-{seed}-*")))


def assert_resumed_as_if_left_alone(settings):
    path = Path(dp.load_results("grid.yaml").query("model == 'pausing' and seed == 0")["path"].item())
    result, alone = dp.read_result(path), run_experiment("sample", "ft5", 0.3, 0, "by hand/alone.json", settings, {})
    assert result["predictions"] == alone["predictions"]
    assert result["history"]["val_loss"] == pytest.approx(alone["history"]["val_loss"], abs=1e-4)
    assert "Resuming after round 2" in (path.parent / "notebooks" / f"{path.stem}.ipynb").read_text()


def test_it_carries_on_past_a_failure_and_later_runs_only_that(grid, no_workers, capfd):
    grid(
        settings=grid() | {"rounds": 1},
        models=["broken", {"model": "hmm", "name": "=counts", "search": {"order": [2]}}],
        baseline="=counts",
        save_models=True,
    )
    assert main(["sweep", "grid.yaml"]) == 1
    table, errors = capfd.readouterr()
    assert "1 of the runs failed" in errors and "ZeroDivisionError: the strategy is broken" in errors
    assert "broken on 30% of sample, seed 0" in errors and "=counts" in table and "broken" not in table
    before = {path: path.stat().st_mtime_ns for path in Path("results").glob("*.json")}
    assert len(before) == 2 and len(list(Path("results-private/work").glob("*broken*/notebook.ipynb"))) == 1

    Path("mended").touch()
    results = dp.sweep("grid.yaml")
    assert results[["model", "split"]].to_numpy().tolist() == [["broken", "test"], ["hmm", "val"], ["hmm", "test"]]
    assert all(path.stat().st_mtime_ns == written for path, written in before.items())
    assert len(list(Path("results/notebooks").iterdir())) == 3
    path = results["path"].iloc[-1]
    saved = dp.load_model(results["model_path"].iloc[-1])
    assert saved.predict(dp.load_corpus("sample").test).tolist() == dp.read_result(path)["predictions"]
    assert pd.read_csv("results/tables/grid.csv")["method"].tolist() == ["broken", "'=counts (order=2)", "'=counts"]
    assert (
        "too few runs" in Path("results/tables/grid.md").read_text()
        and r"\toprule" in Path("results/tables/grid.tex").read_text()
    )
    assert Path("results/tables/grid.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_process_and_one_of_two_more_resumes_its_run(grid):
    settings = grid(models="pausing")
    Path("hold").touch()
    first = start()
    wait_for(Path("held").exists)
    family = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    first.communicate()
    assert len(family) >= 2
    wait_for(lambda: all(not psutil.pid_exists(p.pid) or p.status() == psutil.STATUS_ZOMBIE for p in family))
    assert not list(Path("results").glob("*.json"))

    Path("hold").unlink()
    with ThreadPoolExecutor() as threads:
        one, other = threads.map(lambda workers: dp.sweep("grid.yaml", workers=workers), [None, 2])
    assert one.equals(other) and len(dp.load_results("results")) == 1 and starts(0) == 2
    assert_resumed_as_if_left_alone(settings)
    assert not list(Path().rglob(".dpmask-partial-*")) and not list(Path("results-private/work").glob("*/"))

    [path] = Path("results/notebooks").iterdir()
    nbformat.validate(notebook := nbformat.read(path, 4))
    cells = [cell for cell in notebook.cells if "outputs" in cell]
    assert all(cell.execution_count for cell in cells) and "mcc" in cells[-1].outputs[0].data["text/plain"]
    shared = "".join(path.read_text() for path in Path("results").rglob("*") if path.suffix in (".json", ".ipynb"))
    assert not any(secret in shared for secret in ("zqword", "my sweep", str(Path(dp.__file__).parent)))
    assert "zqword" in next(Path("results-private/logs").iterdir()).read_text()


@pytest.mark.slow
def test_several_workers_take_every_job_once(tmp_path):
    stale = {str(tmp_path): "what it was before"}  # so that each fails before it starts a kernel
    jobs = [Job(f"{tmp_path}/out", f"{tmp_path}/private", name, {}, "", False, stale, name) for name in "abc"]
    assert sorted(job.name for job in run_here(jobs, [{}, {}])) == ["a", "b", "c"]
    assert all("has changed since" in job.why_it_failed() for job in jobs)


def test_a_sheet_that_is_edited_during_a_sweep_fails_its_runs(grid, no_workers):
    dp.load_sample().to_csv("coded.csv", index=False)
    data = {"files": "coded.csv", "leave_out": "dialogue", "fold": "group-1"}
    grid(data=data, models="editing", seeds=[0, 1], settings=grid() | {"rounds": 1})
    with pytest.raises(dp.InputError) as caught:
        dp.sweep("grid.yaml")
    assert str(caught.value).count("coded.csv has changed since the sweep began") == 2
    assert not list(Path("results").glob("*.json")) and (starts(0), starts(1)) == (1, 0)


@pytest.mark.slow
def test_on_slurm_an_array_is_submitted_once_and_a_task_out_of_time_is_requeued(grid, slurm):
    settings = grid(models=["pausing", "broken"], slurm={"time": 10, "cpus_per_task": 1})
    Path("hold").touch()
    first = start("--slurm")
    wait_for(Path("held").exists)
    first.kill()
    first.communicate()
    task = next(Path("results-private/work").glob("*pausing*/slurm.txt")).read_text()
    assert task.endswith("_0")

    second = start("--slurm")
    wait_for(lambda: "Each run writes" in second.stderr.readline())
    slurm("scancel", "--signal=USR2", task)  # what Slurm sends when the time is nearly up
    wait_for(lambda: "Restarts=1" in slurm("scontrol", "show", "job", task))
    Path("hold").unlink()
    _, errors = ended(second, status=1)
    assert "1 of the runs failed" in errors and "the strategy is broken" in errors
    assert starts(0) == 2 and slurm("scontrol", "show", "job", task).count("JobState=COMPLETED") == 1
    assert_resumed_as_if_left_alone(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "message"),
    [({"partition": "none"}, "Slurm refused"), ({"gpu": 1}, "Unavailable parameter"), ({"time": "2:00:00"}, "minutes")],
)
def test_a_bad_request_to_slurm_gets_a_message(grid, slurm, asked, message):
    grid(models="ft5", slurm=asked)
    with pytest.raises(dp.InputError, match=message):
        dp.sweep("grid.yaml", slurm=True)


@pytest.mark.slow
def test_a_device_that_no_node_could_have_is_refused_before_anything_is_submitted(grid, slurm):
    grid(models="ft5", settings={"device": "gpu"})
    with pytest.raises(dp.InputError, match="cuda:N, not 'gpu'"):
        dp.sweep("grid.yaml", slurm=True)
    assert slurm("squeue", "--noheader") == ""


def test_without_slurm_it_says_so(grid, monkeypatch):
    grid(models="ft5")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(dp.InputError, match="has no Slurm"):
        dp.sweep("grid.yaml", slurm=True)
