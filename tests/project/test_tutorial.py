"""Each guide and tutorial as a reader follows it: only what is printed, in an empty folder, with no network."""

import re
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import nbformat
import pandas as pd
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient

import dpmask_nb as dp
from dpmask_nb.cli.main import build_parser, parse
from dpmask_nb.joint.dialogue_weights import SHIPPED, save_dialogue_weights
from dpmask_nb.joint.network import JointNetwork
from dpmask_nb.joint.settings import PRESETS
from dpmask_nb.training.backbones import REVISIONS, load_backbone
from dpmask_nb.training.toys import toy_backbone

ROOT = Path(__file__).parents[2]
GUIDES = sorted((ROOT / "nbs" / "guides").glob("*.ipynb"))
TUTORIALS = sorted((ROOT / "nbs" / "tutorials").glob("*.ipynb"))
README = ROOT / "README.md"
OF_THE_SCREEN = sorted(ROOT.glob("nbs/*/coding.qmd"))  # which scripts/pictures.py follows in a browser
TERMINAL = ROOT / "nbs" / "guides" / "_terminal.py"  # runs a command without importing PyTorch again


def stem(page):
    return page.stem


def place(page):
    return f"{page.parent.name}/{page.stem}" if page != README else "README"


def as_printed(page):
    """The notebook, without the cells that the site hides."""
    notebook = nbformat.read(page, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if not re.search(r"^#\| *hide\b", cell.source, re.MULTILINE)]
    return notebook


def text_of(page):
    return (
        "\n\n".join(cell.source for cell in as_printed(page).cells)
        if page.suffix == ".ipynb"
        else page.read_text("utf-8")
    )


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """A Hugging Face cache, with a small backbone under each name that the pages use."""
    cache = tmp_path_factory.mktemp("hub")
    for name in PRESETS["standard"], PRESETS["fast"]:
        snapshot = cache / f"models--{name.replace('/', '--')}" / "snapshots" / REVISIONS[name]
        toy_backbone(dp.load_sample()["text"], snapshot)
    return cache


@pytest.fixture(scope="module")
def dialogue_weights(hub_cache, tmp_path_factory):
    """Dialogue weights that fit the small backbone, in place of those that come with the package."""
    folder = tmp_path_factory.mktemp("weights")
    [snapshot] = hub_cache.glob(f"*/snapshots/{REVISIONS[PRESETS['standard']]}")
    encoder = load_backbone(str(snapshot))
    save_dialogue_weights(JointNetwork(encoder, 1), encoder, PRESETS["standard"], rank=1, folder=folder, record={})
    return folder


# What is printed


def commands_in(text):
    """The arguments of each command that has a line to itself, and of each whole one within a sentence."""
    on_a_line = re.findall(r"^!?dpmask (.+)$", text, re.MULTILINE)
    in_a_sentence = re.findall(r"`dpmask (\w+ [^`]+)`", text)
    return [shlex.split(command, comments=True) for command in on_a_line + in_a_sentence]


@pytest.mark.parametrize("page", [*GUIDES, *TUTORIALS, *OF_THE_SCREEN, README], ids=place)
def test_every_printed_command_parses(page):
    commands = commands_in(text_of(page))
    assert commands
    for arguments in commands:
        assert parse(arguments).command == arguments[0]


@pytest.mark.parametrize("page", [*GUIDES, *TUTORIALS, *OF_THE_SCREEN, README], ids=place)
def test_every_flag_and_setting_in_the_prose_exists(page):
    [commands] = [action.choices for action in build_parser()._actions if action.dest == "command"]
    flags = {flag for command in commands.values() for action in command._actions for flag in action.option_strings}
    for options in re.findall(r"`(--[a-z][^`]*)`", text_of(page)):
        assert set(re.findall(r"--[a-z-]+", options)) <= flags
        if settings := re.findall(r"--set (\w+)=(\S+)", options):
            dp.make_model("default", **dict(settings))


@pytest.mark.parametrize("page", [*GUIDES, *TUTORIALS], ids=place)
def test_every_block_of_code_is_a_cell_that_runs(page):
    assert "```" not in text_of(page)


# The guides, in this process


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=stem)
def test_a_guide_runs_as_printed(page, hub_cache, dialogue_weights, tmp_path, monkeypatch):
    monkeypatch.setitem(SHIPPED, "standard", dialogue_weights)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub_cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def write_file(magic, name, content):
        assert magic == "writefile"
        Path(name).write_text(content, "utf-8")

    run_command = runpy.run_path(str(TERMINAL))["run_command"]
    shell = SimpleNamespace(system=run_command, run_cell_magic=write_file)
    names = {"get_ipython": lambda: shell}
    for cell in as_printed(page).cells:
        if cell.cell_type == "code":
            exec(TransformerManager().transform_cell(cell.source), names)
    assert any(tmp_path.iterdir())


# The tutorials, each in a new kernel


@pytest.fixture
def follow(hub_cache, dialogue_weights, dead_hub, tmp_path):
    """Runs a tutorial in `tmp_path`, and returns what it printed."""
    terminal = f"get_ipython().system = __import__('runpy').run_path({str(TERMINAL)!r})['run_command']"
    weights = f"import dpmask_nb.joint.dialogue_weights as w; w.SHIPPED['standard'] = w.Path({str(dialogue_weights)!r})"

    def run(name):
        notebook = as_printed(ROOT / "nbs" / "tutorials" / f"{name}.ipynb")
        notebook.cells.insert(0, nbformat.v4.new_code_cell(f"{terminal}\n{weights}"))
        client = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}})
        client.execute(env=dead_hub | {"HF_HUB_CACHE": str(hub_cache)})
        return "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))

    return run


def test_every_tutorial_is_followed():
    assert [page.stem for page in TUTORIALS] == ["first_sheet", "own_strategy", "study", "sweeps"]


@pytest.mark.slow
def test_a_whole_study(follow, tmp_path):
    printed = follow("study")

    differences = pd.read_csv(tmp_path / "results/findings/differences.csv")
    assert differences["scheme"].value_counts().to_dict() == {"skill": 6, "form": 3}
    assert differences["low"].notna().all() and (tmp_path / "results/tables/utterances.sav").exists()
    assert printed.count("Training skill") == printed.count("Training form") == 1
    assert printed.count("the coders differ") == 2  # after init and the first run, and no more once they have settled


@pytest.mark.slow
def test_from_raw_files_to_a_report(follow, tmp_path):
    printed = follow("first_sheet")

    sample = dp.load_sample()
    is_new = sample["dialogue"] == "group-4"
    coded = (~is_new).sum() - 1  # one row is ignored
    assert f"6 codes from {coded} coded rows" in printed and f"6 codes from {coded + 30} coded rows" in printed
    assert f"on {coded} rows" in printed and "The report is in report.html" in printed
    labelled = pd.read_excel(tmp_path / "labelled" / "thursday.xlsx", engine="calamine")
    assert labelled["text"].tolist() == sample["text"][is_new].tolist() and labelled["runner_up"].notna().all()
    assert "Methods" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_strategy_of_ones_own(follow, tmp_path):
    follow("own_strategy")

    mask_rate = pd.read_csv(tmp_path / "results" / "tables" / "grid.csv").set_index("method")["mask_rate"]
    assert mask_rate["ft5"] == 0 < mask_rate["shared-ft5"]
    assert sum(len((tmp_path / name).read_text().splitlines()) for name in ["shared_words.py", "grid.yaml"]) < 25


@pytest.mark.slow
def test_a_comparison(follow, tmp_path):
    printed = follow("sweeps")

    results = dp.load_results(tmp_path / "results")
    assert results.groupby("method")["fold"].nunique().to_dict() == {"hmm": 4, "svm": 4}
    assert {path.suffix for path in (tmp_path / "results" / "tables").glob("grid.*")} == {".md", ".tex", ".csv", ".png"}
    assert "8 finished, 4 left" in printed and r"\toprule" in printed
