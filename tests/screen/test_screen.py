"""The screen's promises, through the requests that its page makes."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dpmask_nb as dp
from dpmask_nb.crossval.rows import assign_roles
from dpmask_nb.screen.rows import StudyRows
from dpmask_nb.studies.contents import Contents
from dpmask_nb.studies.file import StudyFile
from dpmask_nb.studies.tables import note_table

TRUE_CODE = dict(dp.load_sample().replace("off-task", "other")[["text", "label"]].itertuples(index=False))


def coded(folder):
    turns = dp.load_study(folder).turns().dropna(subset="label")
    return {(row.dialogue, row.text): row.label for row in turns.itertuples()}


def evidence(folder):
    """What the report would score the model against."""
    turns = dp.load_study(folder).turns()
    truth = assign_roles(turns)["truth"].dropna()
    return {(turns["dialogue"][row], turns["text"][row]): label for row, label in truth.items()}


def code_truly(tab, rows):
    return [tab.code(TRUE_CODE[tab.card["turn"]["text"]]) for _ in range(rows)]


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), encoding="utf-8")


def test_suggestions_start_from_the_definitions_and_follow_what_is_coded(open_tab):
    tab = open_tab()
    assert tab.card["suggestion"] and "definitions" in tab.view["model"]["line"]
    for _ in range(12):
        tab.code("maintaining")
    assert tab.card["suggestion"]["codes"] == ["maintaining"] and "12 rows" in tab.view["model"]["line"]


def test_only_the_rows_that_showed_no_suggestion_are_evidence(open_tab, folder):
    tab, blind = open_tab(), {}
    for _ in range(12):
        card = tab.card
        row = tab.code("sharing")
        assert card["is_blind"] == (card["suggestion"] is None)
        blind |= {row: "sharing"} if card["is_blind"] else {}
    tab.ask("order", name="spoken")
    tab.ask("ping")
    assert tab.card["suggestion"]
    tab.code("other")
    tab.ask("suggestions", on=False)
    assert not tab.card["is_blind"]  # its suggestion has been seen
    tab.code("other")
    blind[tab.code("regulating")] = "regulating"
    tab.ask("order", name="search", text="THE")
    tab.code("other")  # with no suggestion, but no fair sample either
    assert len(blind) == 4 and evidence(folder) == blind and len(coded(folder)) == 16


@pytest.mark.parametrize("leave", ["skip", "undo", "close", "ping"])
def test_a_suggestion_that_was_seen_is_remembered_without_a_code(open_tab, leave):
    tab = open_tab()
    tab.ask("order", name="spoken")
    assert tab.ask("refresh")["card"]["suggestion"]
    if leave == "undo":
        tab.code("other")
    tab.screen.close() if leave == "close" else tab.ask(leave)

    again = open_tab()
    again.ask("suggestions", on=False)
    again.ask("order", name="spoken", amount=1)
    assert again.card["place"].startswith("turn 1 ") and not again.card["is_blind"]


def test_an_audit_row_is_blind_in_every_order_and_is_not_learned(open_tab, folder):
    tab = open_tab()
    tab.ask("draw", amount=159)
    tab.code("other")
    for order in {"name": "audit"}, {"name": "spoken"}, {"name": "search", "text": "e"}:
        tab.ask("order", **order)
        tab.ask("reasons", on=True)
        assert tab.card["reason"] == "audit" and tab.card["suggestion"] is None and tab.view["reasons"] is None
        tab.code("sharing")
    assert tab.screen.learner.knowledge.learned_rows == 0
    assert dp.load_study(folder).decisions()["reason"].tolist() == ["audit"] * 4
    assert "Finish the audit: 155" in tab.ask("panel", name="progress")["progress"]["advice"]["text"]


def test_a_row_that_is_drawn_after_it_was_coded_with_help(open_tab, folder):
    ana = open_tab()
    ana.ask("draw", amount=1)
    ana.ask("order", name="learn")
    ana.code("sharing")
    ana.ask("draw", amount=500)
    assert ana.ask("undo")["card"]["suggestion"] is None and ana.card["reason"] == "audit"


def test_a_coder_who_has_seen_a_settling_cannot_code_its_row_blind(open_tab, folder):
    edit(folder / "study.yaml", "[Ana, Ben]", "[Ana, Ben, Cy]")
    open_tab().ask("draw", amount=1)
    for coder, code in ("Ana", "sharing"), ("Ben", "other"):
        tab = open_tab(coder)
        tab.ask("order", name="audit")
        text = tab.code(code)[1]
    cy = open_tab("Cy")
    assert len(cy.ask("order", name="settle")["card"]["coders"]) == 2
    assert cy.ask("order", name="audit")["card"] is None
    assert not cy.ask("order", name="search", text=text)["card"]["is_blind"]


def test_a_scope_that_is_inferred_is_announced(open_tab, folder):
    for path in folder.glob("chats/*"):
        pd.read_csv(path).assign(speaker=["Teacher", "Pupil"] * 20).to_csv(path, index=False)
    tab = open_tab()
    tab.ask("order", name="spoken")
    for _ in range(50):
        tab.code("sharing") if tab.card["turn"]["speaker"] == "Teacher" else tab.ask("skip")
    assert "covers only 'Teacher'" in tab.ask("describe", name="joking")["notice"]


def test_the_blind_rows_are_the_same_whatever_the_model_has_taken(open_tab, folder):
    tab = open_tab()
    code_truly(tab, 32)
    rows = tab.screen.rows
    assert set(rows.has_truth.nonzero()[0]) == set(rows.shuffled[:8])
    assert not rows.is_coded[rows.shuffled[8:40]].any()


def test_a_second_coder_is_sent_no_code_and_no_note_until_settling(open_tab):
    ana = open_tab()
    ana.ask("order", name="random")
    for _ in range(30):
        ana.ask("note", text="Ana’s doubt")
        ana.code("negotiating")

    ben = open_tab("Ben")
    assert ben.view["order"]["name"] == "second" and ben.card["is_blind"]
    ben.ask("suggestions", on=True)
    ben.ask("reasons", on=True)
    for _ in range(5):
        ben.code("other")
    ben.ask("order", name="search", text=ben.card["turn"]["text"])
    ben.ask("ping")
    ben.ask("order", name="slips")
    sent = json.dumps([{part: view[part] for part in view.keys() - {"scheme"}} for view in ben.received])
    assert "negotiating" not in sent and "doubt" not in sent

    columns = ben.ask("order", name="settle")["card"]["coders"]
    assert [tuple(column.values()) for column in columns] == [
        ("Ana", ["negotiating"], "Ana’s doubt"),
        ("Ben", ["other"], ""),
    ]
    assert not ben.view["can_undo"]


def test_nothing_tells_a_second_coder_whether_the_first_agreed(open_tab):
    ana = open_tab()
    ana.ask("order", name="random")
    for _ in range(3):
        ana.code("sharing")
    ben, views = open_tab("Ben"), []
    ben.ask("describe", name="joking")  # which must not be undone in the place of a later step
    for code in "sharing", "other":
        ben.code(code)
        views.append({part: ben.view[part] for part in ben.view.keys() - {"serial"}})
        ben.ask("undo")
    assert views[0] == views[1]
    ben.code("other")
    assert "Settle" in ben.ask("panel", name="progress")["progress"]["advice"]["text"] and not ben.view["can_undo"]


def test_settling_changes_the_final_code_and_not_the_agreement(open_tab, folder):
    ana = open_tab()
    ana.ask("order", name="random")
    row = ana.code("sharing")
    ben = open_tab("Ben")
    ben.code("other")  # a slip of the finger, which must not count against them
    ben.ask("undo")
    ben.code("regulating")
    ben.ask("order", name="settle")
    ben.code("other")
    assert ben.card is None and ben.ask("back")["card"]["turn"]["codes"] == ["other"]
    ben.code("regulating")
    assert coded(folder) == evidence(folder) == {row: "regulating"}
    independent = StudyRows(StudyFile.read(folder), "acts", "Ana").coding.independent.dropna()
    assert independent.to_numpy().tolist() == [["sharing", "regulating"]]


def test_a_slip_is_found_and_its_mending_leaves_the_evidence_as_it_was(open_tab, folder):
    tab = open_tab()
    tab.ask("order", name="random")
    for number in range(30):
        tab.code("other" if number % 6 == 0 else "sharing")
    tab.ask("order", name="slips")
    tab.ask("ping")
    assert tab.card["turn"]["codes"] == ["other"] and tab.card["suggestion"]["codes"] == ["sharing"]
    assert "is evidence" in tab.ask("code", codes=[])["notice"]
    slip = tab.code("sharing")
    assert (coded(folder)[slip], evidence(folder)[slip]) == ("sharing", "other")


def test_a_rare_code_is_looked_for_and_a_suggestion_is_explained(open_tab):
    tab = open_tab()
    mine = code_truly(tab, 8)
    tab.ask("order", name="rare", codes=["regulating"])
    tab.ask("ping")
    assert tab.card["reason"] == "rare" and tab.screen.tabs["0"].card.row not in tab.screen.rows.states
    tab.ask("reasons", on=True)
    reasons = tab.view["reasons"]
    assert "".join(piece for piece, _ in reasons["pieces"]).strip() == tab.card["turn"]["text"]
    assert len(reasons["similar"]) == 3 and {turn["text"] for turn in reasons["similar"]} <= {text for _, text in mine}


def test_two_tabs_on_one_row_lose_neither_decision(open_tab, folder):
    first = open_tab()
    second = open_tab(screen=first.screen)
    for tab in first, second:
        tab.ask("order", name="spoken")
    row = first.code("sharing")
    assert "replaced “sharing”" in second.ask("code", codes=["other"])["notice"] and coded(folder) == {row: "other"}
    second.ask("undo")
    assert coded(folder) == {row: "sharing"}


def test_a_second_screen_is_noticed(open_tab, folder):
    first, second = open_tab(), open_tab()
    first.ask("order", name="spoken", amount=2)
    rows = [first.code("sharing"), second.code("other")]
    assert first.ask("refresh")["progress"]["coded"] == 2 and coded(folder).keys() == set(rows)


def test_an_edited_transcript_misplaces_nothing(open_tab, folder):
    tab = open_tab()
    tab.ask("order", name="spoken")
    done = {tab.code(code): code for code in ("sharing", "other", "regulating")}
    path = folder / "chats/group-1.csv"
    chat = pd.read_csv(path)
    pd.concat([pd.DataFrame({"speaker": "New", "text": ["a new start", "and more"]}), chat.drop(index=4)]).to_csv(
        path, index=False
    )

    done[tab.code("maintaining")] = "maintaining"  # before the screen has noticed
    assert tab.card["turn"]["text"] == chat["text"][4]
    stale = tab.view["serial"]
    tab.ask("refresh")
    assert "not taken" in tab.ask("code", card=stale, codes=["other"])["notice"]
    assert tab.card["turn"]["text"] == chat["text"][5] and coded(folder) == done
    assert tab.ask("undo")["card"]["turn"]["text"] == chat["text"][3] and len(coded(folder)) == 3


def test_a_key_that_cannot_be_saved_stays_on_its_row(open_tab, folder, monkeypatch):
    monkeypatch.setattr("dpmask_nb.studies.store._PATIENCE", 0.05)
    tab = open_tab()
    tab.code("other")
    card = tab.card
    with closing(sqlite3.connect(folder / "decisions/Ana.sqlite")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert "Nothing in it was changed" in tab.ask("code", codes=["sharing"])["notice"]
    assert tab.card == card and tab.view["progress"]["coded"] == 1
    row = tab.code("sharing")
    assert coded(folder)[row] == "sharing"


def test_a_correction_outlasts_the_column_that_it_corrects(open_tab, folder):
    path = folder / "chats/group-1.csv"
    pd.read_csv(path).assign(Code=["sharing", "other"] * 20).to_csv(path, index=False)
    edit(folder / "study.yaml", "    model:", "    column: Code\n    model:")
    tab = open_tab()
    tab.ask("order", name="search", text=pd.read_csv(path)["text"][6])
    assert "typed in a sheet" in tab.ask("code", codes=[])["notice"]
    row = tab.code("regulating")
    Contents(StudyFile.read(folder)).record()
    assert coded(folder)[row] == "regulating"


def test_several_codes_notes_and_flags_reach_the_history(open_tab, folder):
    tab = open_tab()
    tab.ask("note", text="first")
    tab.ask("note", text="=2+2 <b>second</b>")
    tab.ask("flag", on=True)
    row = tab.code("sharing", "other")
    tab.ask("flag", on=True)
    tab.ask("flag", on=False)
    assert coded(folder) == {row: "other; sharing"}
    notes = note_table(Contents(StudyFile.read(folder)))
    assert notes[["text", "kind", "note"]].to_numpy().tolist() == [
        [row[1], "note", "=2+2 <b>second</b>"],
        [row[1], "flag", ""],
    ]
    assert open_tab().ask("order", name="flagged")["card"]["note"] == "=2+2 <b>second</b>"


def keys(tab):
    return {code["key"]: code["name"] for code in tab.view["scheme"]["codes"]}


def test_codes_are_added_renamed_merged_and_keep_their_keys(open_tab, folder):
    tab = open_tab()
    first, second = tab.code("negotiating"), tab.code("other")
    codebook, study = ((folder / name).read_bytes() for name in ("codebook.csv", "study.yaml"))
    tab.ask("describe", name="joking", text="Makes a joke", examples=["lol", ""])
    tab.ask("describe", codes=["joking"], name="banter", text="Makes a joke")
    tab.ask("describe", codes=["negotiating"], name="arguing", text="Disagrees")
    assert list(keys(tab).values()) == ["sharing", "arguing", "regulating", "maintaining", "other", "banter"]
    tab.ask("merge", codes=["other"], name="banter")
    assert coded(folder) == {first: "arguing", second: "banter"} and keys(open_tab()) == keys(tab)
    assert tab.screen.learner.learning.examples.descriptions["arguing"].definition == "Disagrees"
    tab.ask("describe", codes=["arguing"], name="negotiating", text="Disagrees")
    for old, new in ("regulating", "planning"), ("planning", "regulating"):
        notice = tab.ask("describe", codes=[old], name=new, text="Plans the work", examples=["you check june"])[
            "notice"
        ]
        assert notice == "Saved in study.yaml."
    assert coded(folder)[first] == "negotiating"

    for _ in range(7):
        assert tab.ask("undo")["notice"] == "Undone."
    assert [(folder / name).read_bytes() for name in ("codebook.csv", "study.yaml")] == [codebook, study]


@pytest.mark.parametrize("name", ["007", "null", "a: b", "*", "#1", "<b>x</b>", "=2+2", "提问", 'it\'s "so"', "[x]"])
def test_any_name_stays_what_was_typed(open_tab, folder, name):
    tab = open_tab()
    tab.ask("describe", name=name, text=name, examples=[name])
    row = tab.code(name)
    assert tab.view["scheme"]["codes"][-1] == {"name": name, "key": "6", "definition": name, "examples": (name,)}
    tab.ask("describe", codes=[name], name=f"{name} 2")
    assert coded(folder) == {row: f"{name} 2"}


@pytest.mark.parametrize(
    "fields",
    [
        {"action": "code", "codes": ["unheard of"]},
        {"action": "describe", "name": " "},
        {"action": "describe", "name": "Sharing"},
        {"action": "describe", "name": "long", "text": "x" * 6000},
        {"action": "merge", "codes": ["other"], "name": "other"},
        {"action": "merge"},
        {"action": "draw", "amount": 10**9},
        {"action": "note", "text": "x" * 6000},
        {"action": "order", "name": "backwards"},
        {"action": "undo"},
        {"action": "report"},
        {"action": "__init__"},
        {"action": "code", "codes": "other"},
    ],
)
def test_a_bad_request_gets_a_notice_and_changes_nothing(open_tab, folder, fields):
    tab = open_tab()
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert tab.ask(**fields)["notice"]
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_broken_study_file_does_not_stop_the_coding(open_tab, folder):
    tab = open_tab()
    edit(folder / "study.yaml", "codebook:", "codebok:")
    assert "line 4" in tab.ask("refresh")["notice"]
    row = tab.code("other")
    edit(folder / "study.yaml", "codebok:", "codebook:")
    assert coded(folder) == {row: "other"}


def test_each_row_comes_once_until_all_are_coded(open_tab, folder):
    for path in sorted(folder.glob("chats/*"))[1:]:
        path.unlink()
    tab = open_tab()
    code_truly(tab, 40)
    assert tab.card is None and dp.load_study(folder).turns()["label"].count() == 40
    progress = tab.ask("panel", name="progress")["progress"]
    assert progress["advice"]["go"] == "run" and progress["overall"]["rows"] == progress["blind"] == 10


ACTIONS = st.one_of(
    st.fixed_dictionaries(
        {"action": st.just("code"), "codes": st.lists(st.sampled_from(["sharing", "other"]), max_size=2)}
    ),
    st.fixed_dictionaries({"action": st.sampled_from(["skip", "back", "back", "undo", "refresh"])}),
    st.fixed_dictionaries({"action": st.just("suggestions"), "on": st.booleans()}),
    st.fixed_dictionaries(
        {"action": st.just("order"), "name": st.sampled_from(["spoken", "random", "second", "settle"])}
    ),
)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.sampled_from(["Ana", "Ben"]), st.lists(ACTIONS, min_size=4, max_size=8)), min_size=2, max_size=3
    )
)
def test_whatever_is_pressed_the_screen_agrees_with_the_study(open_tab, folder, sittings):
    """The sittings pile up in one study, so that later ones meet rows with a history."""
    for coder, actions in sittings:
        tab = open_tab(coder)
        for fields in actions:
            tab.ask(**fields)
        rows, fresh = tab.screen.rows, StudyRows(StudyFile.read(folder), "acts", coder)
        assert {row: state for row, state in rows.states.items() if state.final} == fresh.states
        if rows.has_truth.any():
            assert assign_roles(fresh.coding.turns)["truth"].fillna("").tolist() == rows.truth.tolist()
