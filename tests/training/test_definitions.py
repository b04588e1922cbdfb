"""A model starts from a codebook: as a setting, from the table, in folds, and from the command line."""

import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from model_of_definitions import SPEC, SharedWords

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.data.definitions import Description
from dpmask_nb.data.turns import is_coded
from dpmask_nb.models.registry import BUILT_IN
from dpmask_nb.training.settings import Settings

SHEET = """\
Code,Definition,Examples
ask,Wonders why.,How come?; Who knows?
praise,Calls it great.,
urge,,Hurry!
"""
DESCRIBED = {
    "ask": Description("Wonders why.", ("How come?", "Who knows?")),
    "praise": Description("Calls it great."),
    "urge": Description("", ("Hurry!",)),
}
SAID = {"ask": "why is that {}", "praise": "great work on {}", "urge": "hurry along with {}"}
TRUTH = list(SAID) * 12


def talk(codes=()):
    """Six dialogues, in which the rows of these `codes` are coded."""
    rows = [(f"day {n // 6}", "AB"[n // 3 % 2], SAID[code].format(f"item{n}"), code) for n, code in enumerate(TRUTH)]
    turns = pd.DataFrame(rows, columns=["dialogue", "speaker", "text", "label"])
    return turns.assign(label=turns["label"].where(turns["label"].isin(codes)))


def make(**settings):
    return dp.make_model("words", progress=False, **settings)


def read(turns, **options):
    turns.to_csv("sheet.csv", index=False)
    return dp.read_turns("sheet.csv", blank="uncoded", **options)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(BUILT_IN, "words", SPEC)
    monkeypatch.setattr(SharedWords, "fits", [])
    Path("codebook.csv").write_text(SHEET)
    talk().drop(columns="label").to_csv("talk.csv", index=False)


def test_the_setting_holds_the_contents_so_nothing_needs_the_file_again():
    model = make(codebook=Path("codebook.csv"))
    assert model.settings == make(codebook=DESCRIBED).settings
    assert model.settings.codebook == json.loads(json.dumps(model.settings.codebook))
    Path("codebook.csv").unlink()
    model.clone().fit(talk().drop(columns="label")).save("model")
    loaded = dp.load_model("model")
    assert loaded.descriptions == loaded.clone().descriptions == DESCRIBED
    assert loaded.is_unchecked and loaded.predict(talk()).tolist() == TRUTH
    assert "codebook.csv" not in Path("model/model.json").read_text()


def test_without_a_codebook_the_names_of_stored_files_stay():
    model = make().fit(talk(SAID))
    assert model.identity() == model.settings.identity() == Settings().identity()
    assert model.descriptions == {} and not model.is_unchecked


@pytest.mark.parametrize("coded", [[], ["ask"], ["ask", "urge"]], ids=len)
def test_codes_with_no_row_are_learned_from_their_descriptions(coded, caplog):
    model = make().fit(read(talk(coded), codebook="codebook.csv"))
    [fit] = SharedWords.fits
    assert fit["descriptions"] == DESCRIBED and fit["labels"] == model.labels_ == list(SAID)
    assert is_coded(fit["val"]).any() == (len(coded) > 1)
    assert model.is_unchecked == (not coded) == ("unchecked" in caplog.text)
    caplog.clear()
    assert model.predict(talk()).tolist() == TRUTH
    assert caplog.text.count("unchecked") == (not coded)


def test_a_bare_name_counts_only_while_the_rows_have_under_two_codes():
    model = make(codebook=dict.fromkeys(SAID))
    assert model.fit(talk()).labels_ == model.fit(talk(["ask"]), talk(SAID)).labels_ == list(SAID)
    assert not is_coded(SharedWords.fits[-1]["val"]).any()
    assert model.fit(talk(["ask", "urge"])).labels_ == ["ask", "urge"]


@pytest.mark.parametrize(
    "name, codebook",
    [("svm", "codebook.csv"), ("words", None), ("words", {"aks": "ask", "hurry": "urge"}), ("words", {"ask": "ask"})],
)
def test_without_two_codes_from_somewhere_the_error_points_to_a_codebook(name, codebook):
    for coded, message in ([], "no coded rows"), (["ask"], "Every coded row has the code 'ask'"):
        with pytest.raises(dp.InputError, match=f"{message}.*default and instant.*codebook"):
            dp.make_model(name).fit(read(talk(coded), codebook=codebook))


def test_a_model_that_ignores_definitions_is_the_same_with_them():
    plain, given = (
        dp.make_model("hmm", progress=False).fit(read(talk(["ask", "urge"]), codebook=codebook))
        for codebook in (None, "codebook.csv")
    )
    assert given.labels_ == ["ask", "urge"] and given.digest() == plain.digest()


def test_the_settings_spellings_apply_as_in_reading_and_only_once():
    Path("swap.csv").write_text("Spelling,Code,Ignore,Definition\nask,urge,,Hurries.\nurge,ask,,\npraise,,yes,\n")
    as_read = read(talk(SAID), codebook="swap.csv")
    for turns in talk(SAID), as_read:
        model = make(codebook="swap.csv").fit(turns, turns)
        for table in SharedWords.fits[-1]["train"], SharedWords.fits[-1]["val"]:
            assert table["label"].fillna("").tolist() == ["urge", "", "ask"] * 12
            assert table["codable"].tolist() == [True, False, True] * 12
        assert model.read_options.codebook["descriptions"] == as_read.pipe(make().fit).identity()["descriptions"]
    found = dp.report(talk(SAID), model="words", codebook="swap.csv", uncoded=talk(), folds=2, progress=False)
    assert found.tables["agreement"]["kappa"].iloc[0] == 1


def test_the_setting_comes_before_the_table_and_the_table_before_the_original_of_a_clone():
    turns = read(talk(SAID), codebook="codebook.csv")
    assert make(codebook={"ask": "Inquires."}).fit(turns).descriptions == {"ask": Description("Inquires.")}
    model = make().fit(turns)
    newer = read(talk(SAID), codebook={"ask": {"examples": "Eh?"}})
    assert model.clone().fit(newer).descriptions == {"ask": Description("", ("Eh?",))}
    shouted = talk(SAID).assign(label=[code.upper() for code in TRUTH])
    assert model.clone().fit(shouted).descriptions == {code.upper(): found for code, found in DESCRIBED.items()}
    assert model.fit(talk(SAID)).descriptions == {}


def test_folds_get_the_descriptions_and_are_fitted_again_when_those_change():
    def fits(action):
        SharedWords.fits.clear()
        action()
        return [fit["descriptions"] for fit in SharedWords.fits]

    def report(turns, model):
        return lambda: dp.report(turns, model=model, uncoded=talk(), folds=2, identify=True)

    turns = read(talk(SAID), codebook="codebook.csv")
    fitted = make().fit(turns)
    assert fits(report(turns, make())) == [DESCRIBED] * 2
    assert "codebook: yes" in Path("report.html").read_text() and "Wonders" not in Path("report.html").read_text()
    assert fits(report(turns, make())) == []
    changed = DESCRIBED | {"urge": Description("Presses.")}
    assert fits(report(talk(SAID), make().fit(read(talk(SAID), codebook=changed)))) == [changed] * 2
    partly = talk(SAID).assign(label=[*TRUTH[:-3], None, None, None])
    assert fits(lambda: dp.review(fitted, partly)) == [DESCRIBED] * 3


def test_checkpoints_and_chunks_are_named_by_the_descriptions(monkeypatch):
    names = []
    monkeypatch.setattr("dpmask_nb.training.model.Checkpoint.begun", lambda self: names.append(vars(self).copy()) or 1)
    codebooks = [None, {"ask": "ask"}, {"ask": Description("why")}, {"ask": Description("that")}]
    digests = [make().fit(read(talk(SAID), codebook=given), checkpoint="rounds").digest() for given in codebooks]
    for found in digests, list(map(str, names)):
        assert found[0] == found[1] and len(set(found)) == 3


@pytest.mark.parametrize("out", ["coded.csv", "coded.jsonl", "coded.xlsx", "copy.xlsx"])
def test_every_copy_is_marked_unchecked_and_reads_back_as_its_input(out):
    talk().drop(columns="label").to_excel("talk.xlsx", index=False)
    model = make(codebook="codebook.csv").fit(read(talk(), only_speakers="A"))
    coded = dp.label_files(model, "talk.xlsx", out, table=out != "copy.xlsx")
    back = dp.read_turns(out)
    marks = ["unchecked" if speaker == "A" else "" for speaker in talk()["speaker"]]
    assert back["model_status"].tolist() == coded["model_status"].fillna("").tolist() == marks
    assert back.iloc[:, :4].equals(dp.read_turns("talk.xlsx"))
    dp.label_files(model.fit(talk(SAID)), "talk.xlsx", out, table=out != "copy.xlsx")
    assert "model_status" not in dp.read_turns(out)


@pytest.mark.parametrize("held_out", [False, True])
def test_a_report_says_that_the_model_is_unchecked(held_out):
    model = make(codebook="codebook.csv").fit(talk())
    found = dp.report(talk(SAID), model=model, held_out=held_out, folds=2)
    assert "model is unchecked" in found.summary and "model is unchecked" in found.path.read_text()


@pytest.mark.parametrize("flag", ["--codebook=codebook.csv", "--set=codebook=codebook.csv"])
def test_from_uncoded_transcripts_through_review_to_a_checked_model(flag, capsys):
    assert main(["train", ".", flag, "--model", "words", "--out", "model"]) == 0
    assert "Took 3 codes from the codebook" in capsys.readouterr().out
    Path("codebook.csv").unlink()
    assert main(["label", "model", "talk.csv", "--out", "coded.csv"]) == 0
    assert "marked 'unchecked'" in capsys.readouterr().out
    assert pd.read_csv("coded.csv")["predicted_code"].tolist() == TRUTH

    assert main(["review", "model", "talk.csv", "--rows", "5"]) == 0
    assert pd.read_excel("review.xlsx", engine="openpyxl")["Model status"].tolist() == ["unchecked"] * 5
    view = dp.review_widget().screen.answer({"tab": "", "number": 0, "action": "refresh"})
    assert "unchecked model" in view["model"]["notice"]
    book = openpyxl.load_workbook("review.xlsx")
    book["Review"]["D2"] = "ask"
    book.save("review.xlsx")

    assert main(["train", "talk.csv", "review.xlsx", "--model", "words", "--out", "model"]) == 0
    assert "Learned 3 codes from 1 coded rows and the codebook" in capsys.readouterr().out
    model = dp.load_model("model")
    assert model.descriptions == DESCRIBED and not model.is_unchecked
    assert main(["review", "model", "talk.csv", "review.xlsx", "--out", "second.xlsx"]) == 0
    assert "Model status" not in pd.read_excel("second.xlsx", engine="openpyxl")
    assert main(["label", "model", "talk.csv", "--out", "coded.csv"]) == 0


def test_an_unchecked_model_gives_way_to_its_own_scheme_and_never_replaces_a_checked_one():
    unchecked = make(codebook=dict.fromkeys([*SAID, "tell", "joke"])).fit(talk())
    unchecked.save("model")
    with pytest.raises(dp.InputError, match="another scheme"):
        make(codebook={"yes": "Agrees.", "no": "Differs."}).fit(talk(), save_to="model")
    make().fit(read(talk(["ask", "urge"]).rename(columns={"label": "Mine"}), label="Mine"), save_to="model")
    with pytest.raises(dp.InputError, match="would be lost"):
        make(codebook="codebook.csv").fit(talk(), save_to="model")


@pytest.mark.parametrize(
    "codebook, message",
    [
        ("nowhere.csv", "no file or folder 'nowhere.csv'"),
        ("talk.csv", "no column 'Code'"),
        (["ask", "urge"], "must be a file, or a dict"),
        ({"ask": 3}, "give 'ask' a definition as text"),
        ({" ": "Asks."}, "no name"),
        ({"ask": "why " * 2000}, "limit is 5,000"),
    ],
)
def test_a_wrong_codebook_is_refused_when_the_model_is_made(codebook, message):
    with pytest.raises(dp.InputError, match=message):
        make(codebook=codebook)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_a_model_is_as_private_as_the_codebook_that_it_was_made_with():
    Path("private.csv").write_text(SHEET)
    Path("private.csv").chmod(0o600)
    make(codebook="private.csv").clone().fit(talk()).save("model")
    assert Path("model/model.json").stat().st_mode & 0o077 == 0
