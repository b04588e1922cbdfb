"""Sweeps over numbers of coded rows, from codebooks, and with runs that share a process."""

import json
import shutil
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import dpmask_nb as dp
from dpmask_nb.analysis.statistics import tally_scores
from dpmask_nb.cli.main import main
from dpmask_nb.models.plugins import load_plugin
from dpmask_nb.models.registry import USER_MODELS
from dpmask_nb.sweeps import workers
from dpmask_nb.sweeps.datasets import load_data
from dpmask_nb.sweeps.experiment import run_experiment
from dpmask_nb.sweeps.plans import Plan
from dpmask_nb.training.toys import toy_turns

PLUGINS = Path(__file__).parents[2] / "grids" / "plugins"
PLUGIN = """
import os
import pandas as pd
import dpmask_nb as dp

class Spy:
    "Notes what it is given, and codes each row with the code that has the longest definition."

    def __init__(self, seed, tag=""):
        self.tag = f"{tag}{seed}"

    def fit(self, train, val, definitions):
        coded = pd.concat([train, val]).dropna(subset="label").sort_index()
        coded.assign(process=os.getpid()).to_csv(f"given-{self.tag}-{len(coded)}.csv")
        self.code = max(definitions, key=lambda code: len(definitions[code]))

    def predict_proba(self, turns):
        return pd.DataFrame({self.code: 1.0}, turns.index)

dp.add_model("spy", Spy, uses_definitions=True)
"""
BOOK = "Code,Definition,Examples\nask,Asks.,\ntell,Says what is so at length.,zqword\nurge,Urges.,\n"
OWN = {"files": "coded.csv", "test": "test.csv", "name": "own"}


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spy.py").write_text(PLUGIN)
    Path("book.csv").write_text(BOOK)
    toy_turns(120).to_csv("coded.csv", index=False)
    toy_turns(40, seed=1).to_csv("test.csv", index=False)
    yield
    USER_MODELS.clear()


def plan(**keys):
    Path("grid.yaml").write_text(json.dumps({"data": OWN, "models": "spy", "plugins": "spy.py"} | keys))
    return Plan("grid.yaml")


def test_a_sweep_gives_each_model_the_same_rows_and_no_others(no_workers, capfd, caplog):
    with_book = {"model": "spy", "name": "book", "settings": {"codebook": "book.csv", "tag": "b"}}
    parts = [{"rows": [30, 500], "seeds": [1, 0]}, {"rows": 0, "models": with_book}]
    plan(models=["spy", with_book], parts=parts, brief=True, runs_per_process=3, baseline="spy")
    assert main(["sweep", "grid.yaml", "--seeds", "0", "--rows", "0"]) == 0
    assert dp.load_results("grid.yaml")[["rows", "seed"]].to_numpy().tolist() == [[0, 0]]
    capfd.readouterr()

    results = dp.sweep("grid.yaml")
    done = [line for line in capfd.readouterr().err.splitlines() if "done: " in line]
    assert [line[-1] for line in done] == list("0011") and "spy on 30 rows of own" in done[0]
    assert caplog.text.count("coded training rows. Runs on 500 are left out.") == 1
    assert results["rows"].tolist() == results["train_rows"].tolist() == [30, 30, 30, 30, 0]
    given = {tag: pd.read_csv(f"given-{tag}-30.csv") for tag in ("0", "b0", "1")}
    assert given["0"].equals(given["b0"]) and not given["0"].equals(given["1"])

    result = dp.read_result(results["path"].iloc[-1])
    share_of_tell = (pd.read_csv("test.csv")["label"] == "tell").mean()
    assert result["scores"]["accuracy"] == pytest.approx(share_of_tell)
    assert results["calibration_error"].iloc[-1] == pytest.approx(1 - share_of_tell)
    assert "predictions" not in result and tally_scores(result["confusions"]) == pytest.approx(result["scores"])
    shared = "".join(path.read_text() for path in Path("results").rglob("*") if path.suffix in (".json", ".ipynb"))
    assert "zqword" not in shared and "book.csv" not in shared
    assert "| 30 rows " in Path("results/tables/grid.md").read_text()
    assert dp.summarise(results)[["rows", "runs"]].to_numpy().tolist() == [[30, 2], [30, 2], [0, 1]]
    with pytest.raises(dp.InputError, match="is brief"):
        dp.paired_bootstrap(results, "book", "spy")
    with pytest.raises(dp.InputError, match=r"rows are \[0, 30, 500\], and do not include 50"):
        dp.sweep("grid.yaml", rows=[50])


@pytest.mark.slow
def test_runs_that_share_a_process_score_as_they_do_alone():
    plan(models=["spy", "sgnn"], settings={"rounds": 2}, rows=30, seeds=[0, 1], runs_per_process=4)
    results = dp.sweep("grid.yaml")
    assert len({pd.read_csv(f"given-{seed}-30.csv")["process"][0] for seed in (0, 1)}) == 1
    assert results["peak_memory_gb"].notna().tolist() == [True, False, False, False]
    options = {"files": "coded.csv", "test": "test.csv"}
    alone = run_experiment("files", "sgnn", 1, 1, "alone/run.json", {"rounds": 2}, options, rows=30)
    shared = dp.read_result(results["path"].iloc[-1])
    assert shared["predictions"] == alone["predictions"]
    assert shared["history"]["val_loss"] == pytest.approx(alone["history"]["val_loss"], abs=1e-4)


@pytest.mark.parametrize("status", [1, workers.TAKEN])
def test_the_runs_after_one_that_stops_a_worker_get_another(status, monkeypatch):
    corpora = dict(zip("abcdef", ["x", "x", "x", "x", "x", "y"], strict=True))
    jobs = [workers.Job("out", "private", name, {"corpus": of}, "", False, {}, name) for name, of in corpora.items()]
    Path("out").mkdir()
    batches, stops = [], deque("b")

    def start(batch, environment):
        batches.append("".join(job.name for job in batch))
        for job in batch:
            if job.name in stops:
                stops.clear()
                return SimpleNamespace(returncode=status, poll=lambda: status, communicate=lambda: None)
            job.folders.result(job.name).touch()
        return SimpleNamespace(returncode=0, poll=lambda: 0, communicate=lambda: None)

    monkeypatch.setattr(workers, "start", start)
    assert sorted(job.name for job in workers.run_here(jobs, [{}], per_process=3)) == list("abcdef")
    assert batches == ["abc", "cde", "f", *("b" if status == workers.TAKEN else "")]


def test_either_kind_of_size_in_a_part_replaces_both():
    parts = [{"rows": 20}, {"fractions": 0.2}, {"seeds": [1]}]
    runs = plan(fractions=0.5, rows=10, parts=parts).runs()
    assert [(run.fraction, run.rows) for run in runs] == [(1, 20), (0.2, None), (0.5, None), (1, 10)]
    assert [run.rows for run in plan(rows=[1, 10]).runs()] == [1, 10]
    assert len({run.name for run in plan(rows=1, fractions=1).runs()}) == 2


def test_a_codebook_that_the_grid_spells_out_stays_out_of_the_shared_folder(no_workers):
    described = {"ask": {"examples": ["zqword in the data"]}, "tell": "tell", "urge": "urge"}
    plan(data=OWN | {"codebook": described}, rows=30)
    for _ in "run", "found finished":
        assert len(dp.sweep("grid.yaml")) == 1
        assert [
            path for path in Path("results").rglob("*.*") if path.is_file() and b"zqword" in path.read_bytes()
        ] == []


def test_a_run_is_named_by_what_its_codebook_says_and_not_by_where_it_is():
    def name(codebook, data="oasis"):
        return plan(data=data, rows=0, settings={"codebook": codebook}).runs()[0].name

    shutil.copy(Path(dp.__file__).parent / "corpora" / "codebooks" / "oasis.csv", "copy.csv")
    assert name(True) == name("copy.csv") != name(False)
    Path("copy.csv").write_text(Path("copy.csv").read_text().replace("hello", "hi"))
    assert name("copy.csv") != name(True)
    with pytest.raises(dp.InputError, match="no codebook for this scheme of mrda"):
        name(True, {"corpus": "mrda", "labels": "full"})
    plan(rows=0)
    with pytest.raises(dp.InputError, match="needs a codebook"):
        dp.sweep("grid.yaml")


def test_the_scored_rows_are_capped_alike_for_every_seed_and_size():
    whole = load_data("sample", 1, {})
    first, second = load_data("sample", 0.5, {"score_rows": 110}), load_data("sample", 1, {"score_rows": 110}, 50, 7)
    for split in "test", "whole_val":
        capped = getattr(first, split)
        assert capped.equals(getattr(second, split)) and capped["label"].count() == 110
        assert set(capped["text"]) < set(getattr(whole, split)["text"])
    assert load_data("sample", 1, {"score_rows": 150}).test.equals(whole.test)


def test_first_code_keeps_the_code_that_is_listed_first(corpora):
    if not (corpora / "weights_task").is_dir():
        pytest.skip("needs weights_task in DPMASK_DATA")
    whole, first = (load_data("weights_task", 1, {"first_code": flag}).train["label"] for flag in (False, True))
    assert whole.str.contains(";").any() and whole.isna().equals(first.isna())
    assert first.dropna().tolist() == [label.split("; ")[0] for label in whole.dropna()]


def test_the_similarity_rival_is_the_cosine_of_mean_embeddings(backbone):
    from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

    tokenizer = AutoTokenizer.from_pretrained(backbone)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained("encoder")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained("encoder")
    network = AutoModel.from_pretrained("encoder")

    def embed(text):
        return network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()

    load_plugin(PLUGINS / "zero_shot_rivals.py")
    turns = toy_turns(6).assign(label=None)
    codebook = {"ask": "why is that", "tell": "it is"}
    found = dp.make_model("similarity", backbone="encoder", codebook=codebook).fit(turns).predict_proba(turns)
    for text, probabilities in zip(turns["text"], found.to_numpy(), strict=True):
        cosines = [torch.cosine_similarity(embed(text), embed(f"{k}: {v}"), 0) for k, v in codebook.items()]
        assert probabilities == pytest.approx((20 * torch.stack(cosines)).softmax(0).numpy(), abs=1e-4)


def test_what_a_review_gave_is_learned_and_never_scored(tmp_path):
    from dpmask_nb.reviews.sheets import review_table, write_review
    from dpmask_nb.sweeps.datasets import load_folds

    turns = dp.load_sample().groupby("dialogue").head(30).reset_index(drop=True)
    turns.loc[5, "label"] = None
    turns.to_csv(tmp_path / "talk.csv", index=False)
    chosen = pd.DataFrame({"predicted": "other", "probability": 0.5, "runner_up": "sharing"}, index=[0, 5])
    write_review(review_table(turns, chosen).assign(**{"Your code": "sharing"}), ["sharing"], tmp_path / "review.xlsx")

    folds = load_folds(
        "files", {"files": [str(tmp_path / "talk.csv"), str(tmp_path / "review.xlsx")], "leave_out": "dialogue"}
    )
    assert turns["label"][0] != "sharing"
    assert folds["group-1"][2]["label"].fillna("").tolist() == turns["label"][:30].fillna("").tolist()
    learned = pd.concat(folds["group-2"][:2]).query("dialogue == 'group-1'").dropna(subset="label")
    assert len(learned) == 30


def test_each_seed_can_have_its_own_draw_of_a_fraction():
    from dpmask_nb.sweeps.datasets import load_data

    draws = [load_data("sample", 0.3, {"seed": "each"}, seed=seed).train for seed in range(6)]
    assert all(draw.equals(dp.load_corpus("sample", 0.3, seed=seed).train) for seed, draw in enumerate(draws))
    assert len({draw["dialogue"].iloc[0] for draw in draws}) == 2
