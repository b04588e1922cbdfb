"""The review: what is chosen, what the sheet holds, and how its rows find their places again."""

import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cases import toy_dialogue_weights

import dpmask_nb as dp
from dpmask_nb.cli.main import main
from dpmask_nb.data.turns import as_turns
from dpmask_nb.reading.placing import apply_answers
from dpmask_nb.reading.reviews import Answer, address
from dpmask_nb.reviews.selection import least_sure
from dpmask_nb.reviews.sheets import review_table, write_review
from dpmask_nb.training.toys import toy_turns

TRUTH = toy_turns(400)
SLIPS = list(range(5, 300, 20))
TURNS = TRUTH.assign(label=TRUTH["label"].where(TRUTH.index < 300))
TURNS.loc[SLIPS, "label"] = TRUTH["label"][SLIPS].map({"ask": "tell", "tell": "urge", "urge": "ask"})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return dp.make_model("svm", progress=False).fit(TURNS)


def sheet_for(turns, rows, codes=("a", "b"), out="review.xlsx"):
    chosen = pd.DataFrame({"predicted": codes[0], "probability": 0.5, "runner_up": codes[1]}, index=rows)
    Path(out).unlink(missing_ok=True)
    write_review(review_table(as_turns(turns), chosen), codes, out)


def fill_in(codes, path="review.xlsx", seed=0):
    """Answer as a person might, with another library, and then sort the rows."""
    book = openpyxl.load_workbook(path)
    rows = [[*row[:3], code, *row[4:]] for row, code in zip(list(book["Review"].values)[1:], codes, strict=True)]
    random.Random(seed).shuffle(rows)
    for cells, row in zip(book["Review"].iter_rows(min_row=2), rows, strict=True):
        for cell, value in zip(cells, row, strict=True):
            cell.value = value
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(path)


def places(table, turns=TURNS):
    rows = turns.groupby("dialogue").indices
    return [rows[dialogue][turn - 1] for dialogue, turn in zip(table["Dialogue"], table["Turn"], strict=True)]


@given(st.integers(0, 1000), st.integers(0, 70))
def test_picks_are_distinct_and_without_spread_are_the_closest_calls(seed, rows):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(4), 60)
    pool = pd.DataFrame({"dialogue": rng.integers(5, size=60), "text": [f"line {n}" for n in range(60)]})
    assert len(set(least_sure(probabilities, pool, rows))) == min(rows, 60)
    margins = [sorted(row)[-1] - sorted(row)[-2] for row in probabilities]
    assert least_sure(probabilities, pool, rows, spread=0).tolist() == sorted(range(60), key=margins.__getitem__)[:rows]


def test_picks_are_spread_over_codes_and_dialogues():
    closeness = np.linspace(0.5, 0.9, 400)
    code, dialogue = np.arange(400) >= 40, np.where(np.arange(400) < 30, 0, np.arange(400) % 8)
    probabilities = np.column_stack(
        [np.where(code, 1 - closeness, closeness), np.where(code, closeness, 1 - closeness)]
    )
    picks = least_sure(probabilities, pd.DataFrame({"dialogue": dialogue, "text": map(str, range(400))}), 30)
    assert code[picks].sum() >= 5 and len(set(dialogue[picks])) == 8


@pytest.mark.parametrize("turns", [TURNS, TURNS.assign(dialogue="one")], ids=["many dialogues", "one"])
def test_a_review_asks_about_uncoded_rows_and_slips(model, turns):
    partial = turns.assign(codable=turns.index < 380).set_axis([7] * 400)
    table = dp.review(model, partial, rows=25)
    uncertain, disputed = (places(table[table["Why"] == why], turns) for why in ("uncertain", "disputed"))
    assert len(set(uncertain)) == 25 and set(uncertain) <= set(range(300, 380))
    assert len(disputed) >= 3 and set(disputed) <= set(SLIPS)
    assert table["Suggested code"][:25].tolist() == model.predict(turns)[uncertain].tolist()
    assert table["Suggested code"][25:].tolist() == TRUTH["label"][disputed].tolist()
    assert [path.name for path in Path().glob("[!.]*")] == ["review.xlsx"] and table["Your code"].eq("").all()


def test_the_loop_from_the_command_line(capsys):
    TURNS[:300].rename(columns={"label": "Skill"}).to_excel("coded.xlsx", index=False)
    TURNS[300:].drop(columns="label").to_csv("new.csv", index=False)
    train = ["train", "--model", "svm", "--label", "Skill", "--out", "model", "coded.xlsx"]
    assert main(train) == 0
    assert main(["review", "model", "coded.xlsx", "new.csv", "--rows", "20"]) == 0
    first = places(pd.read_excel("review.xlsx", dtype={"Dialogue": str}, engine="openpyxl"))
    fill_in([None, *TRUTH["label"][first[1:]].str.upper()])
    assert main(["review", "model", "new.csv"]) == 1 and "may hold your work" in capsys.readouterr().err

    turns = dp.read_turns(["review.xlsx", "coded.xlsx", "new.csv"], label="Skill")
    expected = TURNS["label"].mask(TURNS.index.isin(first[1:]), TRUTH["label"])
    assert turns["label"].equals(expected)
    assert turns["label_before_review"][first[20:]].tolist() == TURNS["label"][first[20:]].tolist()
    for others in (["new.csv", "review.xlsx"], ["review.xlsx"]):
        assert main([*train, *others]) == 0 and "3 codes from 319 coded rows" in capsys.readouterr().out

    assert main(["review", "model", "coded.xlsx", "new.csv", "review.xlsx", "--out", "second.xlsx"]) == 0
    assert set(places(pd.read_excel("second.xlsx", dtype={"Dialogue": str}, engine="openpyxl"))).isdisjoint(first[1:])
    assert main(["label", "model", "new.csv", "review.xlsx", "--out", "out.csv"]) == 0
    assert pd.read_csv("out.csv")["reviewed_code"].str.lower().equals(expected[300:].reset_index(drop=True))
    assert main(["label", "model", "coded.xlsx", "review.xlsx", "--out", "out.xlsx"]) == 0
    copy = pd.read_excel("out.xlsx", engine="openpyxl")
    assert copy["reviewed_code"].dropna().index.tolist() == sorted(first[20:]) and len(copy) == 300
    assert main(["train", "coded.xlsx", "review.xlsx", "--out", "another"]) == 1
    assert "no column of codes was found" in capsys.readouterr().err
    assert main(["report", "coded.xlsx", "new.csv", "review.xlsx", "--model", "model"]) == 0
    assert "on 300 rows" in capsys.readouterr().out


TALK = st.sampled_from(["Okay.", "Okay.", "", "=2+2", "007", "a\nb", " <b>_x0041_ ", "Why: 😀"])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("xy"), TALK), min_size=1, max_size=14), st.data())
def test_each_answer_lands_on_its_own_row_however_alike_the_talk(rows, data):
    turns = pd.DataFrame(rows, columns=["dialogue", "text"])
    chosen = data.draw(st.lists(st.sampled_from(range(len(rows))), unique=True, min_size=1))
    sheet_for(turns, chosen)
    fill_in([f"code {row}" for row in chosen], seed=len(rows))
    corrected = dp.apply_review(turns, "review.xlsx")
    assert corrected["label"].dropna().to_dict() == {row: f"code {row}" for row in chosen} and len(corrected) == len(
        rows
    )


def test_rows_are_found_after_renaming_reordering_and_editing_nearby(caplog):
    sheet_for(TURNS, [305, 355, 385])
    fill_in(["x", "y", "z"])
    edited = TURNS.assign(dialogue=TURNS["dialogue"].mask(TURNS.index < 310, "renamed " + TURNS["dialogue"]))
    edited.loc[[354, 385], "text"] = "corrected"
    edited = pd.concat([edited[350:], edited[:350]]).assign(label=None, was=lambda turns: turns.index)
    corrected = dp.apply_review(edited, "review.xlsx").dropna(subset="label").set_index("label")
    assert corrected["was"].to_dict() == {"x": 305, "y": 355, "z": ""} and corrected["text"]["z"] == TURNS["text"][385]
    assert "1 reviewed row(s)" in caplog.text


def test_an_edited_row_gives_its_code_to_no_lookalike():
    turns = pd.DataFrame({"text": ["Why?", "Six", "Okay.", "a", "b", "Why?", "Six", "Okay.", "c"]})
    sheet_for(turns, [2])
    fill_in(["x"])
    turns.loc[2, "text"] = "Okay?"
    assert dp.apply_review(turns, "review.xlsx")["label"][:9].isna().all()


@pytest.mark.parametrize(("now", "learned"), [("x", "x"), ("y", "y"), (None, "x")])
def test_a_newer_code_in_the_source_stands_and_the_row_is_still_scored_as_it_was(now, learned, caplog):
    sheet_for(TURNS, [5])
    fill_in(["x"])
    corrected = dp.apply_review(TURNS.assign(label=TURNS["label"].mask(TURNS.index == 5, now)), "review.xlsx")
    assert corrected.loc[5, ["label", "label_before_review"]].tolist() == [learned, TURNS["label"][5]]
    assert ("have since got another code" in caplog.text) == (now == "y")


@pytest.mark.parametrize(
    ("now", "answer", "learned"),
    [("y", "x", "y"), ("a", "tell", "a"), ("a", "x", "x")],
    ids=["typed since", "typed as suggested", "pasted before a code was added"],
)
def test_an_uncertain_row_may_be_coded_in_the_source_meanwhile(now, answer, learned):
    sheet_for(TURNS, [305])
    fill_in([answer])
    source = TURNS.assign(label=TURNS["label"].mask(TURNS.index == 305, now))
    assert dp.apply_review(source, "review.xlsx")["label"][305] == learned


@pytest.mark.parametrize(("rows", "others"), [([305], {"runner_up": "b"}), ([305, 310, 315, 320, 325], {})])
def test_pasted_predictions_undo_no_answer(rows, others):
    sheet_for(TURNS, rows)
    fill_in(["tell"] * len(rows))
    source = TURNS.assign(label=TURNS["label"].fillna("a"), **others)
    assert dp.apply_review(source, "review.xlsx")["label"][rows].eq("tell").all()


@pytest.mark.parametrize("everywhere", [True, False])
def test_a_correction_survives_the_tidying_of_capitals_and_punctuation(everywhere):
    turns = dp.load_sample()
    rows = [0, *turns.index[turns["text"] == "ok"][:3], 40, 300]
    sheet_for(turns, rows)
    fill_in([f"x{row}" for row in rows])
    tidied = turns["text"].mask(turns.index.isin(rows) | everywhere, turns["text"].str.upper() + ".")
    corrected = dp.apply_review(turns.assign(text=tidied), "review.xlsx")
    assert len(corrected) == len(turns) and corrected["label"][rows].tolist() == [f"x{row}" for row in rows]


def test_a_labelled_copy_shows_no_correction_that_its_file_has_overtaken(model):
    sheet_for(TURNS, [5, 25])
    fill_in(["x", "x"])
    TURNS.assign(label=TURNS["label"].mask(TURNS.index == 5, "newer")).to_csv("coded.csv", index=False)
    labelled = dp.label_files(model, ["coded.csv", "review.xlsx"], "out.csv")
    assert labelled["reviewed_code"].dropna().to_dict() == {25: "x"}


@pytest.mark.parametrize(
    "options", [{"codebook": {"ask": "ask", "tell": "say", "urge": "say"}}, {"blank": "none"}], ids=["merged", "none"]
)
def test_a_review_applied_after_reading_is_the_same_as_one_read_with_the_files(options):
    turns = TURNS.assign(label=TURNS["label"].mask(TURNS.index == 7))
    turns.to_csv("coded.csv", index=False)
    sheet_for(turns, [7, turns.index[turns["label"] == "tell"][0]])
    fill_in(["urge", "ask"])
    together = dp.read_turns(["coded.csv", "review.xlsx"], **options)
    afterwards = dp.apply_review(dp.read_turns("coded.csv", **options), "review.xlsx")
    assert afterwards["label"].equals(together["label"]) and afterwards["review_id"].ne("").sum() == 2


def test_a_spelling_that_the_codebook_mends_is_no_newer_code():
    sheet_for(TURNS, [5])
    fill_in(["x"])
    TURNS.assign(label=TURNS["label"].mask(TURNS.index == 5, "slip")).to_csv("coded.csv", index=False)
    assert dp.read_turns(["coded.csv", "review.xlsx"], codebook={"slip": TURNS["label"][5]})["label"][5] == "x"


@given(st.data())
def test_an_answer_follows_its_row_wherever_rows_are_inserted(data):
    texts = [f"line {n}" if n % 3 else "Okay." for n in range(15)]
    chosen = data.draw(st.integers(0, 14))
    answer = Answer(address(texts, chosen), "x", "", "day", "", texts[chosen], "")
    rows = list(enumerate(texts))
    for number in range(data.draw(st.integers(1, 4))):
        at, size = data.draw(st.integers(0, len(rows))), data.draw(st.integers(1, 2))
        rows[at:at] = [(-1, f"(noise {number})")] * size
    turns = as_turns(pd.DataFrame(rows, columns=["was", "text"]).assign(dialogue="day"))
    corrected = apply_answers(turns, [answer])
    assert corrected["was"][corrected["label"].notna()].tolist() == [chosen]


def test_an_answer_follows_a_long_insertion_and_a_mended_word_but_not_a_deletion():
    texts = ["Why?", "Six", "because the pond is shalow", "Okay.", "Next", "Yes", "Okay.", "Bye"]

    def places_after(changed, at):
        answer = Answer(address(texts, at), "x", "", "day", "", texts[at], "")
        turns = as_turns(pd.DataFrame({"dialogue": "day", "text": changed}))
        return apply_answers(turns, [answer])["label"][: len(changed)].dropna().index.tolist()

    assert places_after([*texts[:3], *map(str, range(80)), *texts[3:]], 3) == [83]
    assert places_after([*texts[:2], "because the pond is shallow", *texts[3:]], 2) == [2]
    assert places_after([*texts[:3], *texts[4:]], 3) == []


def test_the_second_round_keeps_the_first_even_if_its_sheet_is_gone(capsys):
    TURNS[:300].to_csv("coded.csv", index=False)
    TURNS[300:].drop(columns="label").to_csv("new.csv", index=False)
    train = ["train", "--model", "svm", "--out", "model", "coded.csv"]
    assert main(train) == 0
    asked = []
    for _ in range(2):
        Path("review.xlsx").unlink(missing_ok=True)
        assert main(["review", "model", "coded.csv", "new.csv", "--rows", "10", "--disputed", "3"]) == 0
        rows = places(pd.read_excel("review.xlsx", dtype={"Dialogue": str}, engine="openpyxl"))
        assert set(rows).isdisjoint(asked)
        asked += rows
        fill_in(TRUTH["label"][rows])
        assert main([*train, "review.xlsx"]) == 0
    assert "from 320 coded rows" in capsys.readouterr().out
    expected = TURNS["label"].mask(TURNS.index.isin(asked), TRUTH["label"])
    assert dp.read_turns(["coded.csv", "new.csv", "review.xlsx"])["label"].equals(expected)

    assert main(train) == 1 and "20 reviewed row(s) that are in none" in capsys.readouterr().err
    assert main([*train, "new.csv"]) == 0 and "from 320 coded rows" in capsys.readouterr().out
    assert not any(text in Path("model/model.json").read_text() for text in TURNS["text"][asked])


def test_the_drop_down_offers_codes_that_only_the_codebook_has(model):
    TURNS.to_csv("coded.csv", index=False)
    turns = dp.read_turns("coded.csv", codebook={"ask": "ask", "unused": "unused", "noise": None})
    dp.review(model, turns, "table.xlsx", disputed=0)
    dp.review(dp.make_model("svm", progress=False).fit(turns), TURNS, "model.xlsx", disputed=0)
    for name in ("table.xlsx", "model.xlsx"):
        assert pd.read_excel(name, "Codes", engine="openpyxl")["Code"].tolist() == ["ask", "tell", "unused", "urge"]


@pytest.mark.parametrize("typed", ["?", "ask; ?", "ask or tell"])
def test_an_answer_that_is_not_one_code_is_asked_about(typed):
    sheet_for(TURNS, [305])
    fill_in([typed])
    TURNS.to_csv("coded.csv", index=False)
    for read in (lambda: dp.apply_review(TURNS, "review.xlsx"), lambda: dp.read_turns(["coded.csv", "review.xlsx"])):
        with pytest.raises(dp.InputError, match="--codebook"):
            read()


def test_a_review_may_share_a_workbook_or_options_with_transcripts():
    sheet_for(TURNS, [305])
    fill_in(["x"])
    with pd.ExcelWriter("review.xlsx", mode="a", engine="openpyxl") as book:
        TURNS.to_excel(book, sheet_name="Talk", index=False)
    assert dp.read_turns("review.xlsx")["label"][305] == "x"
    sheet_for(TURNS, [305], out="apart.xlsx")
    fill_in(["y"], "apart.xlsx")
    TURNS.assign(**{"Review ID": 7}).to_excel("talk.xlsx", index=False)
    assert dp.read_turns(["talk.xlsx", "apart.xlsx"], worksheet="Sheet1")["label"][305] == "y"


def test_lessons_that_gave_excerpts_are_not_held_out():
    sample = dp.load_sample()
    fourth = sample[sample["dialogue"] == "group-4"].reset_index(drop=True)
    sheet_for(fourth.assign(label=None), range(20, 100, 20))
    fill_in(fourth["label"][20:100:20])
    model = dp.make_model("svm", progress=False).fit(dp.apply_review(sample[:200], "review.xlsx"))
    for name in ("group-4", "renamed"):
        with pytest.raises(dp.InputError, match="trained on every one"):
            dp.report(fourth.assign(dialogue=name), model=model, held_out=True)


@pytest.mark.parametrize("seed", range(5))
def test_reviewed_rows_are_learned_from_and_not_held_out(seed):
    sample = dp.load_sample()
    new = sample["dialogue"] == "group-4"
    reviewed = new & (sample.index % 4 == 0)
    turns = sample.assign(
        label=sample["label"].where(~new | reviewed), review_reason=np.where(reviewed, "uncertain", "")
    )
    kept, held = dp.hold_out(turns, seed=seed)
    assert kept["label"][reviewed].notna().all() and held["label"].count() == round((~new).sum() / 10)


def test_no_output_that_was_typed_in_is_replaced(model):
    TURNS[300:].to_csv("new.csv", index=False)
    for out, write in {
        "review.xlsx": lambda: dp.review(model, TURNS[300:], rows=3),
        "out.xlsx": lambda: dp.label_files(model, "new.csv", "out.xlsx"),
    }.items():
        write(), write()
        book = openpyxl.load_workbook(out)
        book.active["E2"] = "typed over the prediction"
        book.save(out)
        with pytest.raises(dp.InputError, match=r"may hold your work|has been edited"):
            write()


def test_a_later_review_overrules_an_earlier_with_a_notice(caplog):
    for name, code in ("first.xlsx", "x"), ("second.xlsx", "y"):
        sheet_for(TURNS, [5, 305], out=name)
        fill_in([code, code], name)
    corrected = dp.apply_review(TURNS, ["first.xlsx", "second.xlsx"]).loc[[5, 305]]
    assert corrected["label"].tolist() == ["y", "y"] and "2 row(s) also have another code" in caplog.text
    assert corrected["label_before_review"].tolist() == [TURNS["label"][5], ""]


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [("M2", "", "was changed"), ("M2", "r2-anything", "later release"), ("D1", "Mine", "lost its column 'Your code'")],
)
def test_a_damaged_review_is_refused(cell, value, message):
    sheet_for(TURNS, [305])
    fill_in(["x"])
    book = openpyxl.load_workbook("review.xlsx")
    book["Review"][cell] = value
    book.save("review.xlsx")
    with pytest.raises(dp.InputError, match=message):
        dp.apply_review(TURNS, "review.xlsx")


def test_a_review_never_replaces_another_workbook(model):
    TURNS.to_excel("coded.xlsx", index=False)
    before = Path("coded.xlsx").read_bytes()
    with pytest.raises(dp.InputError, match="may hold your work"):
        dp.review(model, TURNS, "coded.xlsx")
    assert Path("coded.xlsx").read_bytes() == before


@pytest.mark.training
def test_instant_stands_in_when_asked_and_svm_when_the_backbone_is_gone(quick, caplog):
    model = dp.make_model(**quick | {"rounds": 1, "epochs": 1}).fit(TURNS[:40])
    cases = [(toy_dialogue_weights(quick["backbone"]), quick["backbone"], True), (False, "./moved", False)]
    for weights, backbone, asked in cases:
        caplog.clear()
        model.settings = model.settings.model_copy(update={"backbone": backbone, "dialogue_weights": weights})
        assert set(dp.review(model, TURNS, rows=5, quick=asked)["Why"]) == {"uncertain", "disputed"}
        assert f"{'instant' if asked else 'svm'} stands in for the default model" in caplog.text
        assert ("./moved" in caplog.text) != asked


AWKWARD = pd.DataFrame({"speaker": "=1+1", "text": ["=2+2", "-3 plus 4", "<b>$5 or $6", "{=1}", "http://a.example"]})


def test_talk_and_codes_stay_text_in_the_sheet():
    sheet_for(AWKWARD, range(5), codes=["=A1", "1/2"])
    book = openpyxl.load_workbook("review.xlsx")
    assert [cell.value for cell in book["Review"]["C"][1:]] == AWKWARD["text"].tolist()
    assert {cell.data_type for page in book for row in page for cell in row} <= {"s", "n"}
    assert book["Review"]["D2"].number_format == "@"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_review_survives_being_saved_by_a_spreadsheet(tmp_path):
    sheet_for(AWKWARD, range(5))
    fill_in("vwxyz")
    for form in ("ods", "csv:Text - txt - csv (StarCalc):59,34,76"):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        subprocess.run(["soffice", profile, "--headless", "--convert-to", form, "review.xlsx"], check=True, timeout=300)
        assert dp.apply_review(AWKWARD, f"review.{form[:3]}")["label"].tolist() == list("vwxyz")


def test_the_first_format_still_opens():
    folder = Path(__file__).parents[1] / "fixtures" / "v1"
    turns = dp.read_turns([folder / "turns.csv", folder / "review.xlsx"])
    reviewed = turns[turns["review_reason"] != ""]
    assert reviewed["label"].to_dict() == {3: "changed", 47: "added"} and len(turns) == 60
