import gc
import os
import shutil
import socket
import subprocess
import time
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Give each file to one worker, which builds its fixtures once. Smaller groups go last, and even out the end."""
    grouped = {item for item in items if item.get_closest_marker("xdist_group")}
    for item in set(items) - grouped:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
    result = yield
    items.sort(key=grouped.__contains__)
    return result


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that PyTorch and transformers have imported


@pytest.fixture(scope="session", autouse=True)
def vectors_apart(tmp_path_factory):
    """Keep every test, and every program that it starts, out of the user's own cache of vectors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DPMASK_VECTORS", str(tmp_path_factory.mktemp("vectors")))
        yield


@pytest.fixture
def dead_hub():
    """An environment whose hub is a loopback port that nothing listens on."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{unused.getsockname()[1]}", "HF_HOME": "empty-cache"}


@pytest.fixture(scope="module")
def slurm_conf(tmp_path_factory):
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs Slurm: apt-get install slurmctld slurmd slurm-client munge")
    folder = tmp_path_factory.mktemp("slurm")
    with (folder / "log").open("w") as log:
        daemons = subprocess.Popen([Path(__file__).with_name("slurm.sh"), folder], stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 300
            while not (folder / "slurmd.pid").exists():
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield str(folder / "slurm.conf")
        finally:
            daemons.terminate()
            daemons.wait()


@pytest.fixture
def slurm(slurm_conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm_conf)
    return lambda *command: subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium: install Debian's chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.name == "nt" or os.geteuid() != 0
        )


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("DPMASK_DATA"):
        pytest.skip("needs the corpora: set DPMASK_DATA to their folder")
    return Path(os.environ["DPMASK_DATA"])


@pytest.fixture(scope="session")
def device():
    return os.environ.get("DPMASK_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    from dpmask_nb.training.toys import toy_backbone, toy_turns

    return cache(lambda kind: toy_backbone(toy_turns(200)["text"], tmp_path_factory.mktemp("backbone"), kind))


@pytest.fixture(scope="session")
def backbone(backbones):
    return backbones("encoder")


@pytest.fixture(scope="session")
def quick(backbone, device):
    """Settings under which any model learns the toy corpus in a second or two."""
    return {"backbone": backbone, "device": device, "learning_rate": 0.01, "rounds": 4, "epochs": 2, "progress": False}


@pytest.fixture(scope="session")
def saved(quick, tmp_path_factory):
    """A dual-process model of the toy corpus, on disk. Copy it before changing it."""
    import dpmask_nb as dp
    from dpmask_nb.training.toys import toy_turns

    folder = tmp_path_factory.mktemp("saved") / "model"
    dp.make_model("dp-ft5", **quick).fit(toy_turns(300)).save(folder)
    return folder
