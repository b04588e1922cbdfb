"""`review_widget`, on a sheet that is also open to a spreadsheet."""

import openpyxl
import pandas as pd
import pytest

import dpmask_nb as dp
from dpmask_nb.reviews.sheets import review_table, write_review

# Two dialogues that open alike, so that their first rows have the same id.
TURNS = pd.DataFrame(
    {
        "dialogue": ["one"] * 4 + ["two"] * 4,
        "speaker": "A",
        "text": ["hi", "hello", "ready", "<b>$1 and $2</b>", "hi", "hello", "ready", "=2+2"],
        "label": None,
    }
)


@pytest.fixture
def path(tmp_path):
    chosen = pd.DataFrame({"predicted": "a", "probability": 0.5, "runner_up": "b"}, index=[0, 4, 3, 7])
    write_review(review_table(TURNS, chosen), ["a", "b"], tmp_path / "review.xlsx")
    return tmp_path / "review.xlsx"


def saved(path):
    return dp.apply_review(TURNS, path)["label"].dropna().to_dict()


def test_each_key_is_saved_and_what_was_typed_meanwhile_is_kept(path, sheet_tab):
    tab = sheet_tab(path)
    assert tab.card["suggestion"] == {"codes": ["a"], "probability": 0.5}
    book = openpyxl.load_workbook(path)
    book["Review"]["D4"] = "typed"
    book.create_sheet("Mine")["B2"] = "ask Jo"
    book.save(path)

    tab.code("a")
    assert saved(path) == {0: "a", 3: "typed"} and openpyxl.load_workbook(path)["Mine"]["B2"].value == "ask Jo"
    tab.code("b", "a")
    assert saved(path) == {0: "a", 4: "a; b", 3: "typed"} and tab.card["turn"]["text"] == "=2+2"
    assert sheet_tab(path).card == tab.card


def test_back_clear_and_undo(path, sheet_tab):
    tab = sheet_tab(path)
    tab.code("a")
    assert tab.ask("back")["card"]["turn"]["codes"] == ["a"]
    tab.ask("code", codes=[])
    assert saved(path) == {}
    tab.ask("undo")
    assert saved(path) == {0: "a"}


def test_a_double_click_codes_one_row(path, sheet_tab):
    tab = sheet_tab(path)
    card = tab.view["serial"]
    for _ in range(2):
        tab.ask("code", card=card, codes=["b"])
    assert saved(path) == {0: "b"}


@pytest.mark.parametrize(("deleted", "expected"), [(2, {4: "b"}), (3, {})])
def test_a_deleted_row_does_not_pass_its_answer_to_another(path, sheet_tab, deleted, expected):
    tab = sheet_tab(path)
    tab.ask("skip")
    book = openpyxl.load_workbook(path)
    book["Review"].delete_rows(deleted)
    book.save(path)
    tab.ask("code", codes=["b"])
    assert saved(path) == expected
    assert ("no longer" in tab.view["notice"]) == (deleted == 3)


def test_a_sheet_that_has_gone_is_said_to_have(path, sheet_tab):
    tab = sheet_tab(path)
    card = tab.card
    path.unlink()
    assert "review.xlsx" in tab.ask("code", codes=["a"])["notice"] and tab.card == card
