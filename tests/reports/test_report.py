"""The report from end to end, with real models, and its page in a real browser."""

import hashlib
import io
import json
import os
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from report_pages import all_of, downloads
from sklearn.metrics import cohen_kappa_score

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.crossval import folds as fits
from dpmask_nb.crossval.stand_in import stand_in_for
from dpmask_nb.data.splits import assign_folds
from dpmask_nb.files import partial_name
from dpmask_nb.joint.prediction import Predictor
from dpmask_nb.joint.settings import PRESETS
from dpmask_nb.models.registry import USER_MODELS
from dpmask_nb.reports import run as reporting
from dpmask_nb.reports.run import report
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.toys import toy_turns

FIXTURES = Path(__file__).parents[1] / "fixtures"
CODING = Path(__file__).parents[1] / "inputs/coding"
SVM = {"model": "svm", "folds": 2, "progress": False}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def sample():
    return dp.load_sample().groupby("dialogue").head(70).reset_index(drop=True)


@pytest.fixture(scope="module")
def three(sample):
    return sample.assign(label=sample["label"].mask(sample["dialogue"] == "group-4"))


@pytest.fixture(scope="module")
def svm(three, tmp_path_factory):
    folder = tmp_path_factory.mktemp("svm")
    dp.make_model("svm", progress=False).fit(three).save(folder)
    return folder


@pytest.fixture
def counting():
    "A model that learns each first word's commonest code, and records the dialogues that it is shown."

    class Counting:
        shown = []  # noqa: RUF012

        def __init__(self, seed):
            pass

        def fit(self, train, val):
            self.taught = {*train["text"], *val["text"]}
            self.counts = pd.crosstab(train["text"].str.split().str[0], train["label"])

        def predict_proba(self, turns):
            self.shown.append((self.taught, turns))
            counts = self.counts.reindex(turns["text"].str.split().str[0], fill_value=0) + 0.1
            return counts.div(counts.sum(axis=1), axis=0).reset_index(drop=True)

    dp.add_model("counting", Counting)
    yield Counting
    del USER_MODELS["counting"]


def kappa(found):
    return found.tables["agreement"]["kappa"][0]


def test_it_scores_what_plain_fits_predict(three):
    second = three["label"].str.upper().mask(three.index % 5 == 0, "other").where(three.index < 140)
    found = report(three.assign(**{"Coder 2": second}), **SVM)
    fold, coded = assign_folds(three, 2), three["label"].notna()
    predicted = pd.concat(
        dp.make_model("svm", progress=False).fit(three[coded & (fold != k)]).predict(three[fold == k]) for k in (0, 1)
    ).sort_index()
    assert kappa(found) == pytest.approx(cohen_kappa_score(three["label"][coded], predicted[coded]))
    both = found.tables["second_coder"].iloc[0]
    assert both["kappa_coders"] == pytest.approx(cohen_kappa_score(three["label"][:140], second[:140].str.lower()))
    assert both["kappa_model"] == pytest.approx(cohen_kappa_score(three["label"][:140], predicted[:140]))
    shares = found.tables["prevalence"].set_index("code")
    pool, ours, true = (
        codes.value_counts(normalize=True).reindex(shares.index, fill_value=0)
        for codes in (predicted[~coded], predicted[coded], three["label"])
    )
    assert np.allclose(shares["counted"], pool) and np.allclose(shares["corrected"], (pool + true - ours).clip(0))
    assert f"κ was {kappa(found):.2f}" in found.methods and "2-fold" in found.methods
    links = downloads(found.path)
    assert links.keys() == found.tables.keys()
    confusion = pd.read_csv(io.StringIO(links["confusion"]), index_col=0)
    expected = pd.crosstab(three["label"], predicted).reindex_like(confusion).fillna(0)
    assert (confusion == expected).all(axis=None)


def test_no_fold_sees_its_labels_its_group_or_a_copy(counting):
    toy = toy_turns(120).assign(teacher=lambda t: t.index // 30)
    copy = toy[:10].assign(dialogue="again", teacher=9)
    found = report(pd.concat([toy, copy]), model="counting", group="teacher", progress=False)
    held = [(taught, turns) for taught, turns in counting.shown if not taught >= set(turns["text"])]
    assert len(held) == 5 and sum(len(turns) for _, turns in held) == 130
    assert all(taught.isdisjoint(turns["text"]) and len(turns) in (10, 30) for taught, turns in held)
    assert not any({"label", "truth", "second"} & set(turns) for _, turns in counting.shown)
    assert "repeat the text of others" in found.summary and "“again”" in found.summary
    assert not list(Path().glob("*.folds/*"))  # its code could change


def test_review_changes_no_score_of_a_trained_model(sample):
    model = dp.make_model("svm", progress=False).fit(sample[:70])
    first = sample[70:].assign(label=sample["label"].mask(sample["dialogue"] == "group-4"))
    guess = model.predict(first)
    disputed, uncertain = first["label"].notna() & (guess != first["label"]), first.index >= 260
    reviewed = first.assign(
        label=first["label"].mask(disputed, guess).mask(uncertain, sample["label"]),
        review_reason=np.select([disputed, uncertain], ["disputed", "uncertain"], ""),
        label_before_review=first["label"].where(disputed, ""),
    )
    before, after = (report(turns, model=model, held_out=True) for turns in (first, reviewed))
    for name in "agreement", "calibration", "left_to_model":
        pd.testing.assert_frame_equal(before.tables[name], after.tables[name])
    whole, left = (found.tables["prevalence"].set_index("code")["corrected"] for found in (before, after))
    known = reviewed["label"][uncertain].value_counts().reindex(whole.index, fill_value=0)
    assert np.allclose(left, ((70 * whole - known) / 50).clip(0))
    assert "Review added 20 rows" in after.summary and f"changed {disputed.sum()}" in after.summary
    lost = report(reviewed.drop(columns="label_before_review"), model=model, held_out=True)
    assert kappa(lost) == 1 and "biases kappa" in lost.summary


def test_reviewed_rows_train_the_folds(counting):
    toy = toy_turns(60).assign(review_reason=lambda t: np.where(t.index >= 40, "uncertain", ""))
    found = report(toy, model="counting", folds=2, progress=False)
    assert found.tables["agreement"]["rows"][0] == 40 and "prevalence" not in found.tables
    assert set().union(*(taught for taught, _ in counting.shown)) == set(toy["text"])


def test_held_out_leaves_out_training_dialogues_under_any_name(sample, svm):
    renamed = sample.assign(dialogue=sample["dialogue"].map(lambda name: f"group-{5 - int(name[-1])}"))
    found, model = report(renamed, model=svm, held_out=True, progress=False), dp.load_model(svm, progress=False)
    assert kappa(found) == pytest.approx(dp.evaluate(sample["label"][210:], model.predict(sample[210:]))["kappa"])
    assert "210 coded rows" in found.summary and "same name as “group-1”" in found.summary
    assert "share one dialogue" in found.summary
    with pytest.raises(dp.InputError, match="trained on every one"):
        report(renamed[:210], "seen.html", model=svm, held_out=True)


def test_validation_rows_count_as_seen_and_no_text_is_kept(sample):
    dp.make_model("svm", progress=False).fit(sample[:70], sample[70:140]).save("model")
    with pytest.raises(dp.InputError, match="trained on every one"):
        report(sample[70:140], model="model", held_out=True)
    assert all(re.fullmatch("[0-9a-f]{16}", one) for one in json.loads(next(Path("model").glob("seen-*")).read_text()))


def test_a_model_without_digests_says_so_even_when_saved_again():
    dp.load_model(FIXTURES / "v1/kinds/svm/model").save("model")
    found = report(toy_turns(30), model="model", held_out=True, progress=False)
    assert "could not be checked" in found.path.read_text(encoding="utf-8")


def test_stored_digests_and_folds_still_open():
    with pytest.raises(dp.InputError, match="trained on every one"):
        report(toy_turns(20), model=FIXTURES / "evidence/model", held_out=True)
    fold = fits.read_fold(FIXTURES / "evidence/fold.json", 3)
    assert fold["predicted"] == ["ask", "tell", "ask"] and fold["words"][0] == ["ask", "why", 2, 0.125]


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"probability": [0.5]},
        {"predicted": [1, 2, 3]},
        {"predicted": [None, "ask", "ask"]},
        {"words": [1]},
    ],
)
def test_a_damaged_fold_is_fitted_again(change, caplog):
    Path("fold.json").write_text(json.dumps(json.loads((FIXTURES / "evidence/fold.json").read_text()) | change))
    assert fits.read_fold(Path("fold.json"), 3) is None and "fitted again" in caplog.text


def test_a_trained_model_codes_the_uncoded_rows_itself(sample, svm):
    found = report(sample[:210], model=svm, uncoded=sample[210:].assign(dialogue="group-1"), folds=2, progress=False)
    own = dp.load_model(svm, progress=False).predict(sample[210:]).value_counts(normalize=True)
    assert found.tables["prevalence"].set_index("code")["counted"][own.index].tolist() == own.tolist()
    assert "Your model was trained on" not in found.summary and "repeat coded ones" not in found.summary
    found = report(sample[140:], "later.html", model=svm, uncoded=sample[210:], progress=False)
    assert "trained on 50% of these coded rows" in found.summary and "repeat coded ones" in found.summary


@pytest.mark.training
def test_an_interrupted_report_resumes_to_the_same_tables(quick, monkeypatch, capsys):
    toy, settings = toy_turns(40), quick | {"rounds": 2, "epochs": 1, "folds": 2}
    whole, write, writes = report(toy, "whole.html", **settings), Checkpoint.write, []

    def interrupted(self, bundle):
        write(self, bundle)
        writes.append(self)
        if len(writes) == 2:  # after the first round of the second fold
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", interrupted)
        report(toy, **settings)
    assert not Path("report.html").exists()
    resumed, said = report(toy, **settings | {"progress": True}), capsys.readouterr().err
    assert re.search(
        r"1 fit of the default model should take.*Fold 1 of 2 is already finished.*Resuming after round 1", said, re.S
    )
    assert len(whole.tables["words"]) and all(
        table.equals(resumed.tables[name]) for name, table in whole.tables.items()
    )
    assert [path.suffix for path in Path("report.html.folds").iterdir()] == [".json", ".json"]


@pytest.mark.training
def test_a_report_of_the_default_is_in_a_researchers_words(backbone, device):
    toy = toy_turns(40)
    toy["label"] = toy["label"][:30]
    settings = {"backbone": backbone, "device": device, "rounds": 1, "progress": False}  # the rest is left open
    for identify in False, True:
        found = report(toy, folds=2, identify=identify, **settings)
        page = re.sub(r"<style>.*?</style>|<[^>]*>", "", all_of(found.path), flags=re.S)
        assert "The default model was compared" in page and "with the default model of dpmask-nb" in found.methods
        assert "look ahead: yes" in page and "left for it to choose" in page and "learning rate" not in page
        assert not re.findall(r"\b(?:[Jj]oint|[Tt]agger|[Cc]hain|None|True|False)\b", page + found.summary)


def test_only_changed_inputs_get_new_fits():
    def stored(turns, **options):
        report(turns, **SVM | options)
        return len({(path, path.stat().st_mtime_ns) for path in Path("report.html.folds").iterdir()} | seen)

    toy, seen = toy_turns(40), set()
    assert stored(toy) == 2
    seen = {(path, path.stat().st_mtime_ns) for path in Path("report.html.folds").iterdir()}
    assert stored(toy, accuracy=0.5) == 2
    assert stored(toy.assign(text=toy["text"].mask(toy.index == 39, "why"))) == 4
    assert stored(toy, speakers=False) == 6


def test_quick_names_its_stand_in_and_samples_a_large_pool(backbone, monkeypatch):
    monkeypatch.setitem(reporting.QUICK_ROWS, "instant", 100)
    pool = toy_turns(500, seed=1)[["text"]]
    found = report(toy_turns(40), uncoded=pool, quick=True, folds=2, backbone=backbone, progress=False)
    assert "words" not in found.tables
    assert "instant stands in for the default model" in found.summary and "a random 100 of the 500" in found.summary
    assert "stand-in for the default model" in found.methods and set(Path().glob("[!.]*")) == {found.path, found.key}


@pytest.mark.parametrize("cache", ["on", "off"])
def test_a_quick_report_reads_each_row_once(cache, backbone, monkeypatch):
    monkeypatch.setenv("DPMASK_VECTORS", "off" if cache == "off" else "vectors")
    read, passage_outputs = [], Predictor.passage_outputs

    def noting(self, head, passages, masks):
        read.extend(self.tokens.texts[row].strip() for rows, own in passages for row in rows[own])
        return passage_outputs(self, head, passages, masks)

    monkeypatch.setattr(Predictor, "passage_outputs", noting)
    toy = toy_turns(80)
    report(toy.assign(label=toy["label"][:60]), quick=True, folds=3, backbone=backbone, progress=False)
    assert sorted(read) == sorted(toy["text"]) and Path("vectors").exists() == (cache == "on")


@pytest.mark.parametrize("name", ["svm", "instant"])
def test_a_quick_model_stands_in_for_itself(name, backbone, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", "./no-such-backbone")  # so that it would show if either needed it
    settings = {"backbone": backbone} if name == "instant" else {}
    model = dp.make_model(name, progress=False, **settings).fit(toy_turns(40))
    found = report(toy_turns(40), model=model, quick=True, folds=2)
    assert f"the {name} model" in found.methods and "stand" not in found.summary and "words" not in found.tables


@pytest.mark.training
def test_the_stand_in_reads_as_a_saved_default_does_with_its_codebook(quick):
    codebook = {"ask": "who why", "tell": "saw found", "urge": "hurry vote", "shrug": "so"}
    reading = {"look_ahead": False, "max_tokens": 32, "dialogue_weights": False, "backbone": quick["backbone"]}
    turns = toy_turns(40)
    dp.make_model(**quick | reading | {"rounds": 1, "epochs": 1}, codebook=codebook).fit(turns).save("model")
    stand_in = stand_in_for(dp.load_model("model", device="cpu", progress=False), turns, seed=3)
    assert stand_in.name == "instant"
    assert dict(stand_in.settings).items() >= (reading | {"seed": 3, "device": "cpu"}).items()
    assert stand_in.clone().fit(turns).labels_ == sorted(codebook)


@pytest.mark.parametrize("layers", [2, 3000])
def test_the_stand_in_takes_own_dialogue_weights_unless_their_backbone_is_large(layers, backbone, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", backbone)
    transformers.T5Config(d_model=32, num_layers=layers).save_pretrained("own")
    config = Path(shutil.copytree(FIXTURES / "v1/dialogue-weights", "weights"), "adapter_config.json")
    config.write_text(json.dumps({"base_model_name_or_path": "./own"}))
    settings = stand_in_for(dp.make_model(dialogue_weights="weights"), toy_turns(10), seed=0).settings
    assert (settings.backbone, settings.dialogue_weights) == (("./own", "weights") if layers == 2 else (backbone, True))


@pytest.mark.training
def test_a_saved_model_reports_without_the_network_or_its_backbone(quick, monkeypatch):
    shutil.copytree(quick["backbone"], "backbone")
    dp.make_model(**quick | {"backbone": "./backbone", "rounds": 1}).fit(toy_turns(40)).save("model")
    shutil.rmtree("backbone")
    tried, new = [], toy_turns(100, seed=5)[40:]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address) or [])
    assert len(report(new, model="model", held_out=True, progress=False).tables["words"])
    first_look = report(new, model="model", quick=True, folds=2, progress=False)
    assert "svm stands in for the default model" in first_look.summary and "words" not in first_look.tables
    with pytest.raises(dp.InputError, match=r"Cannot load the backbone.*--quick"):
        report(new, model="model")
    assert not tried


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"label": None}, {}, "no coded rows"),
        ({"dialogue": "one"}, {}, "two groups or more"),
        ({"label": ["a"] * 10 + ["b"] * 10}, {}, "not two codes"),
        ({}, {"group": "speaker"}, "whole dialogues"),
        ({}, {"group": "teacher"}, "Unknown column"),
        ({}, {"second_coder": "Coder 2"}, "Unknown column"),
        ({"notes": "x"}, {"second_coder": "notes"}, "none of the coded rows"),
        ({}, {"second_coder": [2]}, "a list of them"),
        ({}, {"by": "condition"}, "Unknown column"),
        ({}, {"by": 3}, "a list of them"),
        ({"condition": "same"}, {"by": ["speaker", "condition"]}, "needs 2 to"),
        ({}, {"by": "speaker", "width": 10}, "width must be"),
        ({"arm": [0, 1] * 10}, {"by": "arm", "uncoded": toy_turns(10).assign(label=None)}, "no column 'arm'"),
        ({"review_reason": "audit", "audit_probability": 0}, {}, "chance of being drawn"),
        ({}, {"model": "smv"}, "Did you mean 'svm'"),
        ({}, {"model": 3}, "must be a name"),
        ({}, {"model": FIXTURES / "evidence/model", "rounds": 3}, "its own settings"),
        ({}, {"model": FIXTURES}, "no saved model"),
        ({}, {"fold": 3}, "Unknown setting"),
        ({}, {"held_out": True}, "trained model"),
        ({}, {"held_out": True, "quick": True}, "no quick form"),
        ({}, {"folds": 1}, "2 or more"),
        ({}, {"seed": -1}, "0 or more"),
        ({}, {"accuracy": float("nan")}, "between 0 and 1"),
        ({}, {"uncoded": "lessons.csv"}, "read_turns"),
        ({}, {"out": "codes.xlsx"}, "ends in .html"),
        ({}, {"out": Path(__file__) / "report.html"}, "Cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_work(change, options, message, capsys):
    with pytest.raises(dp.InputError, match=message):
        report(toy_turns(20).assign(**change), **options)
    assert not list(Path().iterdir()) and not capsys.readouterr().err


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_the_smallest_held_out_tables_give_a_page(rows, svm):
    turns = pd.DataFrame({"text": ["hello all"] * rows + [""], "label": ["new"] * rows + [None], "Coder 2": "new"})
    text = report(turns, model=svm, held_out=True, progress=False).path.read_text(encoding="utf-8")
    assert "never learned “new”" in text and not re.search(
        r"\b(nan|None|inf)\b(?!\w|[+/])", re.sub('href="[^"]*"', "", text)
    )


def test_a_teachers_transitions_step_over_the_students_turns():
    assert main(["report", str(CODING / "ire.csv"), "--only-speaker", "T", "--model", "svm", "--quick"]) == 0
    steps = pd.read_csv(io.StringIO(downloads("report.html")["transitions"]), index_col=0)
    assert steps.loc["ask", "evaluate"] == 30 and steps.loc["evaluate", "ask"] == 27
    assert "did not cover 30 other utterances" in all_of("report.html")


def test_a_secondary_code_is_no_second_coder():
    turns = dp.read_turns(CODING / "secondary_code.csv", label="Code").groupby("dialogue").head(40)
    assert "second_coder" not in report(turns, **SVM).tables and "second coder" not in all_of("report.html")
    assert "second coder, in “Code 2”" in report(turns, second_coder="Code 2", **SVM).summary


def test_a_second_coders_copy_of_a_lesson_counts_only_as_a_second_coder():
    toy = toy_turns(60)
    theirs = toy["label"][:20].mask(toy.index[:20] % 4 == 0, "ask")
    copy = toy[:20].assign(dialogue=toy["dialogue"][:20] + " again", label=theirs, codable=False)
    both = report(pd.concat([toy.assign(codable=True, **{"Second coder": theirs}), copy]), "both.html", **SVM)
    coders = both.tables["second_coder"].iloc[0]
    assert coders["rows"] == 20 and coders["kappa_coders"] == pytest.approx(
        cohen_kappa_score(toy["label"][:20], theirs)
    )
    assert all(table.equals(both.tables[name]) for name, table in report(toy, **SVM).tables.items())
    assert "repeat" not in both.summary and "did not cover" not in both.methods


def test_two_coders_files_of_one_lesson_give_a_second_coder(three):
    Path("coded").mkdir()
    for name, lesson in three[:140].groupby("dialogue"):
        lesson[["speaker", "text", "label"]].to_csv(f"coded/{name}.csv", index=False)
    first = three[:70][["speaker", "text", "label"]]
    second = first.assign(label=first["label"].mask(first.index % 5 == 0, "other"))
    second.assign(text=second["text"].mask(second.index == 6, second["text"] + " then")).to_csv(
        "coded/qzx.csv", index=False
    )
    assert main(["report", "coded", "--model", "svm", "--quick"]) == 0
    coders = pd.read_csv(io.StringIO(downloads("report.html")["second_coder"])).iloc[0]
    assert coders["kappa_coders"] == pytest.approx(cohen_kappa_score(first["label"], second["label"]), abs=1e-6)
    assert "on 140 rows from 2 dialogues" in all_of("report.html") and "qzx" not in all_of("report.html")


@pytest.mark.parametrize("how", ["by name", "trained", "held out", "quick"])
def test_rows_outside_the_scheme_are_in_no_figure(how):
    toy = toy_turns(200)
    toy["speaker"] = np.where(toy.index % 2, "Pupil " + (toy.index % 6).astype(str), "T")
    toy["label"] = toy["label"].where(toy["speaker"] == "T")
    coded, uncoded = toy[80:160], toy[160:].assign(label=None)
    model = dp.make_model("svm", progress=False)
    if how != "by name":  # the model knows its scope, so a pupil's row is left out even if it has a code
        model, coded = model.fit(toy[:80]), coded.fillna({"label": "tell"})
    found = report(coded, model=model, uncoded=uncoded, folds=2, held_out=how == "held out", quick=how == "quick")
    assert found.tables["agreement"]["rows"][0] == 40 and "among 20 uncoded" in found.methods
    assert found.tables["by_speaker"].sum(axis=1).to_dict() == {"T": 60}
    assert found.tables["transitions"].to_numpy().sum() == 60 - toy[80:]["dialogue"].nunique()


@pytest.mark.training
@pytest.mark.parametrize("how", ["by name", "trained", "held out"])
def test_unreadable_rows_are_counted_and_are_in_no_figure(how, quick):
    toy, brief = toy_turns(100), quick | {"rounds": 1, "epochs": 1}
    model = dp.make_model(**brief) if how == "by name" else dp.make_model(**brief).fit(toy[:40])
    toy = toy[40:].assign(label=toy["label"][:80])
    toy.loc[[45, 65, 75, 85, 95], "text"] = "蜜蜂为什么死了"
    options = {"model": model, "folds": 2, "held_out": how == "held out"}
    found = report(toy, **options)
    assert "cannot read the script of 3 coded rows and 2 uncoded rows" in all_of(found.path)
    assert found.tables["agreement"]["rows"][0] == 37 and "among 18 uncoded" in found.methods
    assert found.tables["prevalence"]["counted"].sum() == pytest.approx(1)
    assert found.tables["transitions"].to_numpy().sum() == 6 * 9 - 5 * 2  # each breaks two pairs
    assert found.tables["over_time"].to_numpy().sum() == 55
    if how == "by name":
        stored = {path: path.stat().st_mtime_ns for path in Path("report.html.folds").iterdir()}
        assert report(toy, **options).methods == found.methods
        assert all(path.stat().st_mtime_ns == written for path, written in stored.items())
    if how == "held out":
        with pytest.raises(dp.InputError, match="cannot read the script of any coded row"):
            report(toy.assign(text="蜜蜂为什么死了"), "chinese.html", **options)


def planted(mark):
    "Coded and uncoded tables that call for every caution with a name in it. Each name and word holds `mark`."
    toy = toy_turns(80)
    toy = toy.assign(
        dialogue=f"{mark}lesson " + toy["dialogue"],
        speaker=[f"{mark}speaker{'zyx'[n % 3]}" for n in toy.index],
        text=toy["text"] + f" {mark}word",
        start=f"{mark}time",
        **{
            f"{mark}school": [f"{mark}school {n // 20}" for n in toy.index],
            f"Coder 2 ({mark}coder)": toy["label"].mask(toy.index == 45, f"ask {mark}comment?"),
        },
    )
    turns = pd.concat([toy, toy[70:].assign(dialogue=f"{mark}copy", **{f"{mark}school": "new"})], ignore_index=True)
    return turns, toy[60:70].assign(dialogue=f"{mark}repeat", label=None)


@pytest.mark.training
def test_no_name_path_or_word_is_on_the_page_or_in_a_download(quick):
    turns, uncoded = planted("qzx")
    brief = quick | {"backbone": shutil.copytree(quick["backbone"], "qzxbackbone"), "rounds": 1, "epochs": 1}
    namesake = toy_turns(10, seed=3).assign(dialogue=turns["dialogue"][30])
    dp.make_model(**brief).fit(pd.concat([turns[:20], namesake])).save("qzxmodel")
    everywhere = {"qzxlesson", "qzxspeaker", "qzxword", "qzxcoder", "qzxcomment", "qzxrepeat"}
    cases = [
        ({"model": "qzxmodel", "held_out": True, "progress": False}, {"qzxbackbone"}),
        (brief | {"start_from": "qzxmodel", "group": "qzxschool", "folds": 2}, {"qzxmodel", "qzxschool", "qzxcopy"}),
    ]
    for number, (options, also) in enumerate(cases):
        found = report(turns, f"qzxpage{number}.html", uncoded=uncoded, **options)
        text = all_of(found.path) + found.methods
        assert "qzx" not in text.lower() and str(Path.cwd()) not in text and "words" not in downloads(found.path)
        assert "qzxword" in set(found.tables["words"]["word"]) and "qzxrepeat" in found.summary
        real = all_of(report(turns, found.path, uncoded=uncoded, identify=True, **options).path)
        assert all(name in real for name in everywhere | also)


def test_a_model_of_the_users_own_keeps_its_name_and_settings_off_the_page(counting, backbone, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", backbone)
    dp.add_model("qzxmodel", lambda seed, token, depth: counting(seed))
    try:
        for quick in False, True:
            options = {"token": {"user": "qzxuser"}, "depth": 7, "quick": quick, "progress": False}
            text = all_of(report(toy_turns(40), model="qzxmodel", **options).path)
            assert "qzx" not in text and "custom" in text and (quick or "depth: 7" in text)
    finally:
        del USER_MODELS["qzxmodel"]


def test_the_key_leads_back_to_the_names_and_nothing_else_does():
    turns, uncoded = planted("qzx")
    found = report(turns, uncoded=uncoded, **SVM)
    key = pd.read_csv(found.key, index_col="pseudonym")["stands_for"]
    shown = pd.read_csv(io.StringIO(downloads(found.path)["by_speaker"]), index_col=0)
    assert shown.index.tolist() == ["Speaker 1", "Speaker 2", "Speaker 3"] and str(found.key) in found.summary
    assert shown.rename(index=key).to_dict() == found.tables["by_speaker"].to_dict()
    assert key["Extra code 1"] == "ask qzxcomment?" and "“Extra code 1”" in all_of(found.path)
    assert key[re.search("The uncoded rows of “(.*?)”", all_of(found.path))[1]] == "qzxrepeat"
    assert not any(hashlib.sha256(name.encode()).hexdigest()[:8] in all_of(found.path) for name in key)

    def renamed(table):  # spelt backwards, so that they sort in another order too
        return table.assign(dialogue=table["dialogue"].str[::-1], speaker=table["speaker"].str[::-1])

    other = report(renamed(turns), "other.html", uncoded=renamed(uncoded), **SVM)
    assert other.path.read_bytes() == found.path.read_bytes()
    assert report(turns, "real.html", identify=True, **SVM).key is None and not Path("real.key.csv").exists()


def test_the_key_is_private_and_keeps_its_pseudonyms_when_lessons_are_added():
    toy = toy_turns(60)
    toy["speaker"] = np.resize(["=Ana", "'tis Bo", "NA", "007", "Line\nbreak, “quoted”", " "], 60)
    first = report(toy[20:], **SVM)
    before = pd.read_csv(first.key, na_filter=False)
    first.path.rename("sent.html")
    after = pd.read_csv(
        report(toy.assign(speaker=toy["speaker"].mask(toy.index == 0, "New")), **SVM).key, na_filter=False
    )
    assert len(before.merge(after)) == len(before) == 10 and len(after) == 13
    assert os.name == "nt" or not any(
        path.stat().st_mode & 0o077 for path in (first.key, *Path().glob("*.folds/**/*"), *Path().glob("*.folds"))
    )


def test_the_same_study_replaces_its_report(sample, three):
    report(three.assign(label=three["label"].where(three.index % 2 == 0)), **SVM)
    Path("moved").mkdir()
    for path in list(Path().glob("[.r]*")):
        path.rename("moved" / path)
    report(three, "moved/report.html", **SVM | {"identify": True})
    mended = sample.assign(text=sample["text"].mask(sample.index == 30, "A typo was mended here."))
    report(mended, "moved/report.html", **SVM | {"quick": True})
    assert "on 280 rows" in all_of("moved/report.html")


def test_another_column_with_the_same_codes_is_another_scheme(backbone, monkeypatch, capsys):
    monkeypatch.setitem(PRESETS, "standard", backbone)
    toy = toy_turns(40)
    toy.rename(columns={"label": "Asking"}).assign(Telling=toy["label"][::-1].to_numpy()).to_csv(
        "talk.csv", index=False
    )
    command = ["report", "talk.csv", "--quick", "--folds", "2"]
    assert main([*command, "--label", "Asking"]) == 0
    assert main(["train", "talk.csv", "--label", "Asking", "--model", "svm", "--out", "model"]) == 0
    assert main([*command, "--model", "model"]) == 0
    assert main([*command, "--label", "Telling"]) == 1 and "another column of codes" in capsys.readouterr().err


def test_a_report_inside_its_input_folder_does_not_read_its_own_files():
    for name, lesson in toy_turns(40).groupby("dialogue"):
        Path(name).mkdir()
        lesson.to_csv(f"{name}/lesson.csv", index=False)
    for _ in range(2):
        assert main(["report", ".", "--model", "svm", "--folds", "2"]) == 0 and "on 40 rows" in all_of("report.html")


def edit(path):
    Path(path).write_bytes(Path(path).read_bytes().replace(b"Speaker 1", b"The teacher"))


@pytest.mark.parametrize(
    ("meddle", "change", "message"),
    [
        (lambda: Path("report.html").write_text("<p>Mine</p>"), {}, "report.html already exists"),
        (lambda: edit("report.html"), {}, "report.html has been edited"),
        (lambda: edit("report.key.csv"), {}, "report.key.csv has been edited"),
        (lambda: shutil.rmtree(".dpmask"), {}, "report.key.csv already exists"),
        (lambda: None, {"text": lambda t: t["text"][::-1].to_numpy()}, "report.html was made from other input"),
        (lambda: None, {"label": lambda t: t["label"] + "ing"}, "report.html holds the codes of another scheme"),
        (lambda: Path("report.html").unlink(), {"text": "other"}, "report.key.csv was made from other input"),
    ],
)
def test_nothing_else_is_replaced_and_no_fold_is_fitted_first(meddle, change, message, counting):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    report(toy := toy_turns(40), model="counting", folds=2, progress=False)
    meddle()
    before, counting.shown = contents(), []
    with pytest.raises(dp.InputError, match=message):
        report(toy.assign(**change), model="counting", folds=2)
    assert contents() == before and not counting.shown


def test_the_next_run_clears_what_a_killed_one_left():
    report(toy := toy_turns(40), **SVM)
    before = set(Path().rglob("*"))
    dead = partial_name().replace(f"-{os.getpid()}-", "-999999999-")
    for folder in dead, f"report.html.folds/{dead}", "report.html.folds/fit-0123456789abcdef":
        Path(folder).mkdir()
        Path(folder, "half").touch()
    report(toy, **SVM)
    assert set(Path().rglob("*")) == before


BOLD, SCRIPT = "<b id=x>bold</b>", "\"><script>console.error('ran')</script><img src=x.png>"


def many_codes(quick):
    codes = [BOLD, SCRIPT, "=2+2", "提出问题并解释", "طرح سؤال", "Unbroken" * 15, "a long name " * 9 + "ends"]
    codes, toy = [*codes, *(f"code {n}" for n in range(35))], toy_turns(420)
    labels = pd.Series(codes * 10).where(toy.index < 336)
    speakers = [BOLD, SCRIPT] * 11 + [f"Speaker {n % 198}" for n in range(398)]
    turns = toy.assign(label=labels, speaker=speakers, dialogue=np.where(toy.index < 42, SCRIPT, toy.index // 42))
    turns = pd.concat([turns, turns[:42].assign(dialogue=BOLD)])
    turns = turns.assign(**{BOLD: turns["label"].str.upper(), SCRIPT: turns["label"].shift(1)})
    turns["<i>arm</i>"] = np.resize([BOLD, SCRIPT], len(turns))
    return report(turns, second_coder=[BOLD, SCRIPT], by="<i>arm</i>", identify=True, **SVM)


def two_codes(quick):
    toy = toy_turns(80).assign(speaker=SCRIPT, start="00:03:00.000", text=lambda t: t["text"] + " <b>why</b> <script>")
    turns = toy.assign(label=np.where(toy["label"] == "ask", BOLD, SCRIPT))
    return report(turns, model=dp.make_model(**quick | {"rounds": 1}).fit(turns[:20]), held_out=True, identify=True)


@pytest.mark.slow
@pytest.mark.parametrize("make", [many_codes, two_codes])
def test_the_page_in_chromium(make, quick, browser):
    found, page, complaints, requests = make(quick), browser.new_page(viewport={"width": 1200, "height": 800}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := found.path.resolve().as_uri())
    names = page.locator("#agreement ~ table").first.locator("th > bdi").all_text_contents()
    assert names == found.tables["agreement"]["code"][1:].tolist() and {BOLD, SCRIPT} <= set(names)
    assert page.locator("script, img, #x").count() == 0
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    with page.expect_download() as download:
        page.locator("a[download='agreement.csv']").click()
    saved = pd.read_csv(download.value.path())
    assert np.allclose(saved["kappa"], found.tables["agreement"]["kappa"], atol=1e-6) and "=2+2" not in {*saved["code"]}
    for width, media in (1200, "screen"), (720, "screen"), (360, "screen"), (680, "print"):  # A4, less its margins
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        spilt = "cells => cells.filter(c => c.scrollWidth > c.clientWidth + 1).map(c => c.textContent)"
        assert page.locator("table:not(.heat) :is(td, th)").evaluate_all(spilt) == []
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(s => s.scrollWidth <= s.clientWidth)")
    assert 2 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 24
    assert complaints == [] and [url for url in requests if not url.startswith("data:")] == [address]
