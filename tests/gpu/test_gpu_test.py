"""`dev.py gpu-test`: a rehearsal on the CPU, and what it makes of checks that go wrong."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from model_cases import FAMILIES
from stand_ins import FLAN, LLAMA, SHAPES, build, config_of

ROOT = Path(__file__).parents[2]
TRIALS = """
import json, os, time

def works(device, size):
    return {"process": os.getpid()}

def raises(device, size):
    raise RuntimeError("CUDA error: device-side assert")

def dies(device, size):
    os._exit(7)

def hangs(device, size):
    time.sleep(600)

def measures_nonsense(device, size):
    return {"rate": float("nan")}

def imports_late(device, size):
    import no_such_package

def reads(device, size, path):
    return json.load(open(path))
"""


@pytest.fixture
def runner(monkeypatch, tmp_path):
    (tmp_path / "trials.py").write_text(TRIALS)
    (tmp_path / "needy.py").write_text("import no_such_package")
    (tmp_path / "broken.py").write_text("import json.no_such_module")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return import_module("gpu_test")


def gpu_test(*arguments, environment=os.environ):
    command = [sys.executable, ROOT / "dev.py", "gpu-test", *arguments]
    return subprocess.run(command, env=environment | {"VENV": sys.prefix}, capture_output=True, encoding="utf-8")


@pytest.mark.slow
def test_a_rehearsal_on_the_cpu_passes_with_no_hub(runner, dead_hub, tmp_path):
    """With one model of each family. The other networks run the same checks, and would take a minute more."""
    families = [f"learns {family}" for family in FAMILIES if family != "dp-llama"] + ["learns *llama *"]
    chosen = ["crf *", *families, "resumes *", "notebook", "speed default", "speed llama bits=4"]
    out = tmp_path / "result.json"
    done = gpu_test("--device", "cpu", "--seconds", "1200", "--out", out, "--only", *chosen, environment=dead_hub)
    assert done.returncode == 0, done.stdout + done.stderr

    result = json.loads(out.read_bytes())
    assert (result["format"], result["version"], result["outcome"]) == ("dpmask-gpu-test", 1, "passed")
    assert (result["device"], result["size"]) == ("cpu", "small") and "random weights" in result["note"]
    figures = {check["name"]: check["figures"] for check in result["checks"]}
    assert len(figures) == 14 and "gpu" not in figures["machine"]
    for name, backbone in ("speed default", FLAN), ("speed llama bits=4", LLAMA):
        assert figures[name]["random_stand_in_for"] == backbone and figures[name]["peak_gpu_gb"] is None
        assert figures[name]["train_rows_per_second"] > 0 and figures[name]["predicted_rows_per_second"] > 0


@pytest.mark.slow
def test_a_check_that_goes_wrong_is_named_and_hides_no_other(runner, tmp_path):
    out = tmp_path / "result.json"
    checks = [
        runner.Check("first", "trials.works"),
        *(runner.Check(name, f"trials.{name}") for name in ("raises", "dies", "measures_nonsense", "imports_late")),
        runner.Check("hangs", "trials.hangs", seconds=1),
        runner.Check("broken", "broken.works"),
        runner.Check("declared", "trials.works", needs=("json", "no_such_package")),
        runner.Check("needy", "needy.works"),
        runner.Check("reads", "trials.reads", {"path": str(out)}),
        runner.Check("last", "trials.works"),
    ]
    result = runner.run_checks(checks, "cpu", "small", out)
    stored = json.loads(out.read_bytes())
    assert stored["checks"] == result["checks"] and stored["outcome"] == result["outcome"] == "failed"
    assert stored["failed"] == ["raises", "dies", "measures_nonsense", "imports_late", "hangs", "broken"]
    assert stored["skipped"] == ["declared", "needy"]

    records = {record["name"]: record for record in stored["checks"]}
    assert "device-side assert" in records["raises"]["reason"] and "status 7" in records["dies"]["reason"]
    assert records["declared"]["reason"] == records["needy"]["reason"] == "Not installed: no_such_package"
    assert records["first"]["figures"]["process"] != records["last"]["figures"]["process"]
    on_the_way = records["reads"]["figures"]
    assert on_the_way["outcome"] == "unfinished" and on_the_way["failed"] == stored["failed"]


@pytest.mark.slow
def test_a_skip_is_no_pass_and_the_time_limit_holds(runner, tmp_path):
    works = runner.Check("works", "trials.works")
    result = runner.run_checks([works, runner.Check("needy", "needy.works")], "cpu", "small", tmp_path / "a.json")
    assert result["outcome"] == "incomplete" and runner.EXIT_STATUS["incomplete"] != 0

    checks = [works, runner.Check("hangs", "trials.hangs"), runner.Check("late", "trials.works")]
    result = runner.run_checks(checks, "cpu", "small", tmp_path / "b.json", seconds=10)
    assert result["failed"] == ["hangs", "late"] and "not begun" in result["checks"][-1]["reason"]


@pytest.mark.slow
def test_with_no_gpu_it_fails_and_says_how_to_rehearse(tmp_path):
    done = gpu_test("--out", tmp_path / "result.json", environment=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1 and "--device cpu" in done.stdout and "0 passed, 1 failed" in done.stdout


def test_it_refuses_another_file_and_an_unknown_check(tmp_path):
    (mine := tmp_path / "mine.json").write_text("{}")
    assert "left alone" in gpu_test("--out", mine).stderr and mine.read_text() == "{}"
    assert "No check matches 'sped *'" in gpu_test("--out", tmp_path / "new.json", "--only", "sped *").stderr
    assert list(tmp_path.iterdir()) == [mine]


def test_the_stand_ins_have_as_many_weights_as_the_real_backbones():
    """The published counts, in millions. The Llama has no use for the 525 million of its output layer."""
    published = {
        FLAN: 77,
        "sentence-transformers/all-MiniLM-L6-v2": 22.7,
        "google-bert/bert-base-uncased": 110,
        "FacebookAI/roberta-large": 355,
        LLAMA: 8030 - 525,
    }
    with torch.device("meta"):
        found = {name: build(config_of(name, "full")).num_parameters() / 1e6 for name in SHAPES}
    assert found == pytest.approx(published, rel=0.005)
