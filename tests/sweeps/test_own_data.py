"""A sweep's data under every option for reading, and a study as its data."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import dpmask_nb as dp
from dpmask_nb.data.options import ReadOptions
from dpmask_nb.studies.changes import Entry, as_batch
from dpmask_nb.studies.contents import Contents
from dpmask_nb.studies.file import StudyFile
from dpmask_nb.sweeps.datasets import load_folds
from dpmask_nb.sweeps.plans import Plan
from dpmask_nb.training.toys import toy_turns

ROLES = ["dialogue", "speaker", "text", "label"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_of(data, **keys):
    Path("grid.yaml").write_text(json.dumps({"data": data, "models": "hmm"} | keys))
    return Plan("grid.yaml")


def folds_of(data):
    run = plan_of(data).runs()[0]
    return load_folds(run.data.corpus, run.data.options)


def lesson(number):
    turns = toy_turns(12, seed=number)
    return turns.assign(dialogue=f"day {number}", speaker=["T", "Ana", "Bén"] * 4, text=turns["text"] + f" {number}")


def as_sheet(turns, path):
    own = turns.set_axis(["Day", "By", "Said", "Skill"], axis="columns").assign(Also=["N/A", "", "extra"] * 4)
    own.to_csv(path.with_suffix(".csv"), index=False, encoding="cp1252")


def as_workbook(turns, path):
    with pd.ExcelWriter(path.with_suffix(".xlsx")) as book:
        turns.assign(label="draft").to_excel(book, sheet_name="Draft", index=False)
        turns.assign(label=turns["label"].mask(turns.index == 3)).to_excel(book, sheet_name="Final", index=False)


def as_typed(turns, path):
    lines = [f"{row.speaker} says {row.text} [{row.label}]\n" for row in turns.itertuples()]
    path.with_suffix(".txt").write_text("".join(lines), encoding="utf-8")


def as_segments(turns, path):
    rows = enumerate(turns.itertuples())
    segments = [
        {"start": n, "end": n + 1, "speaker": "TS"[n // 2 % 2], "text": r.text, "code": "ab"[n // 6]} for n, r in rows
    ]
    path.with_suffix(".json").write_text(json.dumps({"segments": segments}))


def as_lists(turns, path):
    path.with_suffix(".jsonl").write_text(json.dumps({"dialog": list(turns["text"]), "act": list(turns["label"])}))


COLUMNS = {"text": "Said", "speaker": "By", "dialogue": "Day", "encoding": "cp1252"}
CASES = [
    (as_sheet, COLUMNS | {"label": ["Skill", "Also"], "missing": ["N/A"], "only_speakers": ["T", "B*"]}),
    (as_sheet, COLUMNS | {"label": "Skill", "except_speakers": "Bén", "codebook": {"ask": "question"}}),
    (as_workbook, {"worksheet": "Final", "blank": "none"}),
    (as_typed, {"layout": r"(?P<speaker>\w+) says (?P<text>.*) \[(?P<code>\w+)\]"}),
    (as_segments, {"join": True}),
    (as_lists, {"codebook": "coded/codebook.csv"}),
]


def test_the_cases_have_every_option():
    assert {name for _, options in CASES for name in options} == {field.name for field in fields(ReadOptions)}


@pytest.mark.parametrize(("write", "options"), CASES)
def test_a_folder_is_read_as_read_turns_reads_it(write, options):
    Path("coded").mkdir()
    for number in range(3):
        write(lesson(number)[ROLES], Path(f"coded/day {number}"))
    Path("coded/README.md").write_text("These lessons were recorded in spring.")
    if isinstance(options.get("codebook"), str):
        Path(options["codebook"]).write_text("Code,Definition\nask,A question\n")
    tests = [test for *_, test in folds_of({"files": "coded", "leave_out": "dialogue"} | options).values()]
    expected = dp.read_turns("coded", **options)
    assert len(tests) == 3
    pd.testing.assert_frame_equal(pd.concat(tests)[ROLES], expected[ROLES])


def test_transcripts_beside_spreadsheets_count_only_in_a_pattern():
    Path("coded").mkdir()
    for number in range(2):
        lesson(number).to_csv(f"coded/{number}.csv", index=False)
    as_lists(lesson(2), Path("coded/2"))
    assert [len(folds_of({"files": files, "leave_out": "dialogue"})) for files in ("coded", "coded/*")] == [2, 3]


STUDY = """\
transcripts: zq-chats
schemes:
  zq-acts: {column: Zq code}
coders: [Zq coder]
facts: zq-facts.csv
"""
DATA = {"study": "zq-study/study.yaml"}


@pytest.fixture
def study():
    """Four lessons whose last ten rows are not coded. Every name, and a word of every utterance, begins with zq."""
    (chats := Path("zq-study/zq-chats")).mkdir(parents=True)
    for number in range(4):
        turns = toy_turns(30, seed=number)
        talk = {
            "Speaker": ["Zq teacher", "Zq pupil"] * 15,
            "Text": turns["text"] + [f" zq{number}x{n}" for n in range(30)],
        }
        pd.DataFrame(talk | {"Zq code": turns["label"][:20]}).to_csv(chats / f"zq-{number}.csv", index=False)
    Path("zq-study/zq-facts.csv").write_text(
        "Conversation,School\nzq-0,Zq north\nzq-1,Zq north\nzq-2,Zq south\nzq-3,Zq south\n"
    )
    Path(DATA["study"]).write_text(STUDY)
    return dp.load_study(DATA["study"], progress=False)


def contents():
    return Contents(StudyFile.read(DATA["study"]))


def decide(turn, code, reason):
    """Record a decision about a row of the first lesson."""
    (now := contents()).record()
    transcript = next(each for each in now.transcripts.talk.transcripts.values() if each.name == "zq-0")
    batch = as_batch([Entry(transcript, turn, code, "screen")], "zq-acts", "Zq coder", now.store.next_time())
    now.store.add("Zq coder", [transcript], [decision._replace(reason=reason) for decision in batch.decisions])


def code_of(turns, turn):
    return turns["label"][turns["text"].str.endswith(f" zq0x{turn}")].dropna().tolist()


def test_only_blind_codes_are_scored_and_all_are_learned(study):
    blind = pd.read_csv("zq-study/zq-chats/zq-0.csv")["Zq code"][0]
    decide(0, "changed", "disputed")
    for turn, reason in (20, "uncertain"), (21, "suggested"), (22, "found"), (23, "random"):
        decide(turn, reason, reason)
    folds = folds_of(DATA)
    assert list(folds) == ["zq-0", "zq-1", "zq-2", "zq-3"]
    train, val, test = folds.pop("zq-0")
    assert [code_of(test, turn) for turn in (0, 20, 21, 22, 23)] == [[blind], [], [], [], ["random"]]
    assert "zq-0" not in {*train["dialogue"], *val["dialogue"]} and len(test) == 30
    for train, val, _ in folds.values():
        assert [code_of(train, turn) for turn in (0, 20, 21)] == [["changed"], ["uncertain"], ["suggested"]]
        assert val["label"].notna().any() and not {"changed", "uncertain", "suggested", "found"} & set(val["label"])


@pytest.mark.slow
def test_the_audit_is_scored_and_never_learned(study):
    with pytest.raises(dp.InputError, match="No row of an audit"):
        plan_of(DATA | {"audit": True})
    book = openpyxl.load_workbook(path := study.audit(rows=8))
    headers, *rows = book["Review"].iter_rows()
    for row in rows:
        row[[cell.value for cell in headers].index("Your code")].value = "audited"
    book.save(path)
    [(train, val, test)] = folds_of(DATA | {"audit": True}).values()
    assert test["label"].dropna().tolist() == ["audited"] * 8
    assert train["label"].count() + val["label"].count() == 80
    folds = folds_of(DATA).values()
    assert sum(test["label"].eq("audited").sum() for *_, test in folds) == 8
    assert not any(turns["label"].eq("audited").any() for fold in folds for turns in fold[:2])


@pytest.mark.slow
def test_a_runs_name_follows_the_decisions_and_nothing_else(study):
    def names():
        return {run.name for run in plan_of(DATA).runs()}

    first = names()
    assert len(first) == 4 and not Path("zq-study/decisions").exists()
    contents().record()
    shutil.copytree("zq-study", "moved")
    assert names() == first == {run.name for run in plan_of({"study": "moved"}).runs()}
    planned = plan_of(DATA).runs()[0].data
    decide(25, "ask", "")
    second = names()
    with pytest.raises(dp.InputError, match="changed since the sweep began"):
        load_folds(planned.corpus, planned.options)
    decide(25, "ask", "disputed")
    decide(26, "ask", "suggested")
    third = names()
    Path(DATA["study"]).write_text(STUDY.replace("Zq code}", "Zq code, codes: {ask: {definition: A question}}}"))
    assert len(first | second | third | names()) == 16


@pytest.mark.slow
def test_groups_are_the_studys_clusters_or_any_fact(study):
    assert list(folds_of(DATA | {"leave_out": "school"})) == ["Zq north", "Zq south"]
    Path(DATA["study"]).write_text(STUDY + "cluster: School\n")
    assert list(folds_of(DATA)) == ["Zq north", "Zq south"] and len(folds_of(DATA | {"leave_out": "dialogue"})) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "several schemes. Name one as scheme: moves, zq-acts"),
        ({"scheme": "zq-act"}, "zq-acts"),
        ({"scheme": "moves"}, "no coded rows"),
        ({"scheme": "zq-acts", "leave_out": "Shool"}, "School"),
        ({"scheme": "zq-acts", "leave_out": "speaker"}, "whole dialogues"),
        ({"label": "Code"}, "Leave out label"),
        ({"audit": True, "leave_out": "School"}, "audit or leave_out"),
        ({"study": "absent.yaml"}, "no study file"),
    ],
)
@pytest.mark.slow
def test_a_mistake_about_a_study_gets_a_message(study, options, message):
    Path(DATA["study"]).write_text(STUDY.replace("schemes:", "schemes:\n  moves:"))
    with pytest.raises(dp.InputError, match=message):
        plan_of(DATA | options)


@pytest.mark.slow
def test_the_results_of_a_study_hold_no_talk_or_names(study, no_workers):
    Path(DATA["study"]).write_text(STUDY.replace("Zq code}", "Zq code, codes: {ask: {examples: zq why}}}"))
    plan_of(DATA | {"scheme": "zq-acts", "leave_out": "School"}, models="svm", save_models=True)
    results = dp.sweep("grid.yaml")
    assert list(results["fold"]) == ["Zq north", "Zq south"] and results["accuracy"].min() > 0.5
    shared = [path for path in Path("results").rglob("*") if path.is_file() and path.suffix != ".png"]
    secrets = [b"zq-", b"zq ", b"zq0x", b"zq3x", bytes(Path.cwd()).lower()]
    assert len(shared) > 6 and not Path("results/models").exists()
    assert [path for path in shared if any(s in bytes(path) + path.read_bytes().lower() for s in secrets)] == []
    assert set(dp.load_results(shutil.copytree("results", "sent/results"))["fold"]) == {"Group 1", "Group 2"}
