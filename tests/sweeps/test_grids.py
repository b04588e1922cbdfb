"""Reading a grid, naming its runs, and checking it all before anything runs."""

import json
import os
import shutil
from itertools import product
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.crf_asn.attention import ABLATIONS
from dpmask_nb.models.registry import USER_MODELS
from dpmask_nb.sweeps.datasets import load_data
from dpmask_nb.sweeps.experiment import run_experiment
from dpmask_nb.sweeps.grids import Entry, Grid
from dpmask_nb.sweeps.plans import Plan
from dpmask_nb.training.toys import toy_turns

GRID = "data: sample\nmodels: [crf, hmm]\nseeds: [0, 1]\nsettings:\n  learning_rate: 5e-1\n"
GRIDS = Path(__file__).parents[2] / "grids"
SHIPPED = sorted(GRIDS.glob("**/*.yaml"))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    USER_MODELS.clear()


def plan(text, path="grid.yaml"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Plan(path)


def names(*arguments):
    return [run.name for run in plan(*arguments).runs()]


def finish(plan):
    """Do the plan's known runs in this process."""
    for run in plan.runs():
        data, out = run.data, plan.result(run)
        if not out.exists():
            run_experiment(
                data.corpus, run.model, run.fraction, run.seed, out, run.settings, data.options, "", run.score_on
            )


@pytest.mark.parametrize(
    "saved",
    [
        GRID.encode("utf-8-sig"),
        GRID.encode("utf-16"),
        GRID.replace("\n", "\r\n"),
        f"---\n# é\n\n{GRID}\n\n",
        GRID.replace("5e-1", "'0.5'").replace("sample", "[{corpus: sample}]") + "fractions: 1",
    ],
    ids=["bom", "utf-16", "crlf", "comments", "spelt out"],
)
def test_a_grid_as_people_save_it_has_the_same_runs(saved):
    assert names(saved) == names(GRID)


def test_toml_has_the_same_runs():
    toml = 'data = "sample"\r\nmodels = ["crf", "hmm"]\r\nseeds = [0, 1]\r\n[settings]\r\nlearning_rate = 0.5'
    assert names(toml.encode("utf-8-sig"), "grid.TOML") == names(GRID)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, unique=True)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(some("sgnn", "crf", "cnn"), some(0.1, 0.5, 1), some(0, 1, 7), some(2, 3, 12))
def test_every_combination_is_one_run(models, fractions, seeds, rounds):
    grid = {"data": "sample", "models": models, "fractions": fractions, "seeds": seeds, "settings": {"rounds": rounds}}
    runs = plan(str(grid)).runs()
    found = sorted((run.model, run.fraction, run.seed, run.settings["rounds"]) for run in runs)
    assert found == sorted(product(models, fractions, seeds, rounds)) and len({run.name for run in runs}) == len(runs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "table of keys"),
        ("- svm", "table of keys"),
        ("data: sample\n\tmodels: svm", "line 2"),
        (GRID + "seeds: [2]", "duplicate key"),
        ("models: svm", "needs data"),
        (GRID.replace("[0, 1]", "3"), "such as [0, 1, 2]"),
        (GRID.replace("[0, 1]", "[]"), "at seeds"),
        (GRID + "fractions: [5, 20]", "at fractions, item 1"),
        (GRID + "rows: [50, 0.5]", "at rows, item 2"),
        (GRID + "rows: 0", "cannot learn from 0 rows"),
        (GRID + "runs_per_process: 0", "at runs_per_process"),
        (GRID.replace("sample", "{corpus: sample, seed: 1}") + "rows: 50", "seed is for fractions"),
        (GRID.replace("sample", "{corpus: sample, score_rows: 0.5}"), "score_rows must be a whole number"),
        (GRID.replace("sample", "{corpus: sample, first_code: first}"), "true or false"),
        (GRID + "fraction: 0.5", "Did you mean 'fractions'"),
        (GRID.replace("hmm", "hnm"), "Did you mean 'hmm'"),
        (GRID.replace("sample", "sampel"), "Did you mean 'sample'"),
        (GRID.replace("sample", "{corpus: [a]}"), "Unknown corpus"),
        (GRID.replace("learning_rate", "learning_rat"), "Did you mean 'learning_rate'"),
        (GRID.replace("5e-1", "[0.5, -1]"), "For crf: The setting learning_rate cannot be -1"),
        (GRID + "  seed: 3", "under seeds"),
        (GRID + "search: {learning_rate: [1, 2]}", "both settings and search"),
        (GRID + "baseline: bert", "Unknown baseline"),
        (GRID + "plugins: mine.py", "not a Python file"),
        (GRID + "parts: [{}, {settings: {rounds: 2}}]", "Give one a name"),
        (GRID + "out: grid.yaml", "Cannot write"),
        (GRID + "fractions: [1, 0.001]", "too little to train"),
        (GRID.replace("sample", "{files: none.csv, test: none.csv}"), "no file or folder"),
        (GRID.replace("sample", "{files: coded.csv}"), "either test"),
        (GRID.replace("sample", "{files: coded.csv, test: coded.csv}"), "would mean nothing"),
        (GRID.replace("sample", "{files: coded.csv, leave_out: class}"), "Unknown column 'class'"),
        (GRID.replace("sample", "{files: coded.csv, leave_out: dialogue, label: Tag}"), "'Tag'"),
        (GRID.replace("sample", "{files: coded.csv, leave_out: dialogue, join: please}"), "true or false"),
        (GRID.replace("sample", "{files: coded.csv, leave_out: dialogue, codebook: none.csv}"), "none.csv"),
        (GRID.replace("sample", "{corpus: sample, labels: full}"), "Unknown sample labels"),
        (GRID.replace("hmm", "{model: ft5, settings: {backbone: ./none}}"), "Cannot load the backbone"),
        (GRID.replace("hmm", "{model: cnn, settings: {vectors: none.txt}}"), "none.txt"),
        (GRID.replace("hmm", "{model: hmm, settings: {device: 'cuda:99'}}"), "no device"),
        (GRID.replace("sample", "coded.csv"), "give a table with files"),
        (GRID.replace("sample", "{files: coded.csv, leave_out: dialogue, fold: 2024-03-01}"), "fold '2024-03-01'"),
        (GRID.replace("hmm", "{model: hmm, order: 2}"), "a table called settings"),
        (GRID + "  hmm: {order: 2}", "go beside it, under models"),
        (GRID + "parts: [{}, {models: hmm, search: {dropout: [0.1]}}]", "setting for these models 'dropout'"),
        (GRID + "slurm: {fractions: 1}", "inside the slurm table"),
        (GRID + "search: {rounds: !!python/object/apply:os.getcwd []}", "could not determine a constructor"),
    ],
)
def test_a_bad_grid_gets_a_message_before_anything_runs(text, message, capsys):
    toy_turns(60).to_csv("coded.csv", index=False)
    Path("grid.yaml").write_text(text)
    assert main(["sweep", "grid.yaml"]) == 1
    assert message in capsys.readouterr().err and not Path("results").exists()


def test_settings_reach_the_models_that_use_them():
    Path("helper.py").write_text("class Mine:\n    def __init__(self, seed, sizes=None, rounds=1): ...")
    Path("mine.py").write_text("import dpmask_nb, helper\ndpmask_nb.add_model('mine', helper.Mine)")
    grid = "data: sample\nplugins: mine.py\nsettings: {mask_rate: [0.1, 0.2], sizes: [[1, 2]], rounds: 2}\nsearch:\n"
    runs = plan(grid + "parts: [{models: [ft5, mine, hmm]}, {models: r-ft5, settings: {context: 0}}]").runs()
    assert {run.method: run.settings for run in runs} == {
        "ft5": {"rounds": 2},
        "mine": {"sizes": [1, 2], "rounds": 2},
        "hmm": {},
        **{f"r-ft5 (mask_rate={p})": {"mask_rate": p, "rounds": 2, "context": 0} for p in (0.1, 0.2)},
    }


def test_a_model_of_ones_own_must_come_from_a_plugin_and_cannot_be_saved():
    dp.add_model("mine", lambda seed: None)
    Path("mine.py").write_text("import dpmask_nb\ndpmask_nb.add_model('mine', lambda seed: None)")
    for more, message in {"": "under plugins", "plugins: mine.py\nsave_models: true": "Leave out save_models"}.items():
        plan(f"data: sample\nmodels: mine\n{more}")
        with pytest.raises(dp.InputError, match=message):
            dp.sweep("grid.yaml")


@pytest.mark.parametrize(("header", "typed"), [("Group", "Group"), ("Class room", "classroom"), ("Lesson", "lesson")])
def test_a_group_is_left_out_whole_even_across_sheets(header, typed):
    Path("coded").mkdir()
    for day in 0, 1:
        for number, group in enumerate("ABC"):
            sheet = toy_turns(20, seed=3 * day + number).drop(columns="dialogue")
            sheet.assign(**{header: [group, *[""] * 19]}).to_csv(f"coded/{day}{group}.csv", index=False)
    runs = plan(str({"data": {"files": "coded", "leave_out": typed}, "models": "hmm"})).runs()
    assert [run.data.options["fold"] for run in runs] == ["A", "B", "C"]
    assert len(load_data("files", 1, runs[0].data.options).test) == 40


def test_a_grid_takes_reading_options_and_follows_its_codebook():
    Path("study").mkdir()
    turns = toy_turns(60).assign(speaker=["Teacher", "Pupil"] * 30)
    turns.to_excel("study/coded.xlsx", sheet_name="Talk", index=False)
    Path("study/book.csv").write_text("Spelling,Code\nurge,tell\nask,ask\n")
    options = {"worksheet": "Talk", "only_speakers": ["Teacher"], "codebook": "book.csv", "join": False}
    grid = str({"data": {"files": "coded.xlsx", "leave_out": "dialogue", **options}, "models": "hmm"})
    first = plan(grid, "study/grid.yaml").runs()[0]
    test = load_data("files", 1, first.data.options).test
    assert set(test["label"]) == {"ask", "tell"} and test["codable"].tolist() == (test["speaker"] == "Teacher").tolist()
    Path("study/book.csv").write_text("Spelling,Code\nurge,ask\ntell,tell\n")
    assert names(grid, "study/grid.yaml")[0] != first.name


def test_a_grid_answers_what_reading_asks():
    labels = ["ask", "tell", "", "n/a"] * 5
    turns = toy_turns(60).assign(label=labels * 3, speaker="T")
    turns.to_csv("coded.csv", index=False)
    data = {"files": "coded.csv", "leave_out": "dialogue", "label": ["label"]}
    with pytest.raises(dp.InputError, match="missing"):
        plan(str({"data": data, "models": "hmm"}))
    run = plan(str({"data": data | {"missing": ["n/a"], "blank": "uncoded"}, "models": "hmm"})).runs()[0]
    assert set(load_data("files", 1, run.data.options).test["label"].dropna()) == {"ask", "tell"}


def test_two_sets_of_data_never_share_a_row():
    for year in 2023, 2024:
        Path(str(year)).mkdir()
        toy_turns(30, seed=year).to_csv(f"{year}/coded.csv", index=False)
    with pytest.raises(dp.InputError, match="would both be called coded"):
        plan(
            str({"data": [{"files": f"{y}/coded.csv", "leave_out": "dialogue"} for y in (2023, 2024)], "models": "hmm"})
        )


def test_a_sheet_is_never_replaced_by_the_summary_and_its_doubtful_codes_get_a_notice(caplog):
    Path("tables").mkdir()
    toy_turns(60).replace({"label": {"urge": "Ask"}}).to_csv("tables/grid.csv", index=False)
    plan("{data: {files: tables, leave_out: dialogue}, models: hmm}")
    with pytest.raises(dp.InputError, match="will not replace it"):
        dp.sweep("grid.yaml", out=".")
    assert main(["sweep", "grid.yaml", "--dry-run"]) == 0 and caplog.text.count("case or spacing are one code") == 1


def test_too_large_a_grid_is_refused():
    with pytest.raises(dp.InputError, match="over 100,000 runs"):
        plan(GRID.replace("[0, 1]", str(list(range(1000)))) + f"  rounds: {list(range(1, 102))}")
    with pytest.raises(dp.InputError, match="limit of 1,000,000 bytes"):
        plan(GRID + "#" * 1_000_000)


def test_a_run_is_renamed_by_whatever_changes_its_result_and_by_nothing_else(backbone):
    toy_turns(60).to_csv("coded.csv", index=False)
    toy_turns(20, seed=1).to_csv("test.csv", index=False)
    shutil.copytree(backbone, "backbone")
    Path("mine.py").write_text("import dpmask_nb as dp\ndp.add_strategy('mine', print)")
    grid = "data: {files: coded.csv, test: test.csv}\nmodels: [hmm, ft5, mine]\n"
    grid += "plugins: mine.py\nsettings: {backbone: backbone}"

    def renamed(change):
        before = names(grid)
        change()
        return [old != new for old, new in zip(before, names(grid), strict=True)]

    assert renamed(lambda: os.utime("coded.csv", (1, 1))) == [False] * 3
    assert renamed(lambda: toy_turns(61).to_csv("coded.csv", index=False)) == [True] * 3
    assert renamed(lambda: toy_turns(21, seed=1).to_csv("test.csv", index=False)) == [True] * 3
    assert renamed(lambda: os.utime("backbone/model.safetensors", (1, 1))) == [False, True, True]
    assert renamed(lambda: Path("mine.py").write_text(Path("mine.py").read_text() + "\n# more")) == [False, False, True]
    moved = shutil.copytree(".", "../moved " + Path.cwd().name)
    assert names(grid, f"{moved}/grid.yaml") == names(grid)


def test_a_search_chooses_on_validation_rows_in_each_fold_and_only_then_scores_the_test():
    dp.load_sample().groupby("dialogue").head(50).rename(columns={"dialogue": "Team"}).to_csv("coded.csv", index=False)
    data = {"files": "coded.csv", "dialogue": "Team", "leave_out": "dialogue", "name": "mine"}
    searching = plan(str({"data": data, "models": "hmm", "seeds": [0, 1], "search": {"smoothing": [0.1, 1, 20]}}))
    finish(searching)
    trials = dp.load_results("grid.yaml")
    assert len(trials) == 12 and set(trials["split"]) == {"val"} and set(trials["train_rows"]) == {135}
    finish(searching)
    results = dp.load_results("grid.yaml").query("split == 'test'")
    best = trials.loc[trials.groupby("fold")["mcc"].idxmax()].set_index("fold")["settings"]
    assert len(results) == 8 and best.nunique() > 1 and results["settings"].tolist() == best[results["fold"]].tolist()
    assert dp.summarise(dp.load_results("grid.yaml"))[["data", "method", "runs"]].to_numpy().tolist() == [
        ["mine", "hmm", 8]
    ]


def test_a_trial_is_scored_on_the_whole_validation_set_whatever_the_fraction():
    finish(plan("{data: sample, models: hmm, fractions: 0.3, score_on: val}"))
    result = dp.read_result(dp.load_results("grid.yaml")["path"].item())
    assert dp.evaluate(dp.load_corpus("sample").val["label"], result["predictions"]) == result["scores"]
    assert result["rows"]["val"] < len(result["predictions"]) / 2


def test_results_from_before_a_change_are_left_out_of_the_grid_and_refused_in_a_table():
    toy_turns(20, seed=1).to_csv("test.csv", index=False)
    for rows in 60, 80:
        toy_turns(rows).to_csv("coded.csv", index=False)
        finish(plan("{data: {files: coded.csv, test: test.csv}, models: hmm}"))
    assert dp.load_results("grid.yaml")["train_rows"].tolist() == [70] and len(dp.load_results("results")) == 2
    with pytest.raises(dp.InputError, match="two results"):
        dp.results_table(dp.load_results("results"))


def test_a_folder_tells_apart_the_seeds_from_before_and_after_a_default_changed():
    finish(grid := plan("{data: sample, models: svm, fractions: 0.3, seeds: [0, 1]}"))
    assert set(dp.load_results("results")["method"]) == {"svm"}
    path = grid.result(grid.runs()[0])
    result = dp.read_result(path)
    path.write_text(json.dumps(result | {"settings": result["settings"] | {"speakers": False}}))
    assert dp.load_results("results")["method"].tolist() == ["svm (speakers=False)", "svm (speakers=True)"]


def test_a_folder_opens_whole_with_settings_that_no_longer_exist_and_names_the_default_as_users_do():
    finish(grid := plan("{data: sample, models: hmm, fractions: 0.3}"))
    result = dp.read_result(grid.result(grid.runs()[0]))
    removed = {"recipe": 1, "uncoded": 3000}
    stored = result | {"model": "joint", "overrides": removed, "settings": removed}
    Path("results/old.json").write_text(json.dumps(stored))
    old = dp.load_results("results").iloc[0]
    assert (old["model"], old["method"]) == ("joint", "joint (recipe=1, uncoded=3000)")
    assert old["mcc"] == result["scores"]["mcc"] and dp.read_result(old["path"]) == stored
    assert dp.load_results("grid.yaml")["model"].tolist() == ["hmm"]


@pytest.mark.parametrize(
    ("models", "only", "message"),
    [
        ("{model: default, settings: {backbone: ./none}}", None, "For default: Cannot load"),
        ("hmm", ["default"], "this grid 'default'"),
        ("default", ["hmm"], "choices are:? '?default"),
    ],
)
def test_messages_call_the_default_by_that_name(models, only, message):
    Path("grid.yaml").write_text(f"{{data: sample, models: {models}}}")
    with pytest.raises(dp.InputError, match=message):
        dp.sweep("grid.yaml", only=only)


def test_every_key_of_a_grid_is_described():
    assert all(field.description for table in (Grid, Entry) for field in table.model_fields.values())


def test_a_dry_run_lists_what_is_left_and_runs_nothing(capsys, caplog):
    finish(plan("{data: sample, models: hmm}"))
    left = [name for name in names(GRID) if "hmm-1" in name]
    assert main(["sweep", "grid.yaml", "--dry-run", "--only", "hmm"]) == 0
    assert capsys.readouterr().out.split()[:1] == left and "1 finished, 1 left" in caplog.text
    assert len(list(Path("results").glob("[!.]*"))) == 1 and not Path("results-private").exists()


@pytest.mark.parametrize("path", [path for path in SHIPPED if "cps" not in path.name], ids=lambda path: path.name)
def test_the_shipped_grids_can_be_planned(path):
    assert Plan(path).runs()


@pytest.mark.parametrize("path", ["chen-2018.yaml", "reduced/chen-ablations.yaml"])
def test_the_shipped_grids_have_each_ablation(path):
    runs = [
        run for run in Plan(GRIDS / path).runs() if (run.model, run.data.corpus, run.seed) == ("crf-asn", "swda", 0)
    ]
    assert [run.settings for run in runs] == list(ABLATIONS.values())


def test_the_cps_grid_is_the_papers_twelve_runs_of_sixteen_methods():
    Path("cps").mkdir()
    dp.load_sample().rename(columns={"dialogue": "group"}).to_csv("cps/all.csv", index=False)
    cells = Plan(shutil.copy(next(path for path in SHIPPED if "cps" in path.name), ".")).cells
    assert len({cell.runs[0][0].method for cell in cells}) == 16 and sum(len(cell.runs[0]) for cell in cells) == 16 * 12
    assert sum(len(trials) for cell in cells for trials in cell.trials) == 284


def test_a_grid_that_lists_its_folds_is_planned_without_its_corpus():
    runs = Plan(GRIDS / "reduced/weights-task.yaml").runs()
    assert {run.data.options["fold"] for run in runs} == {f"Group_{number:02}" for number in range(1, 11)}
