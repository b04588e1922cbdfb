"""DataFrames, Parquet and a dialogue to a record, each against the same talk in a sheet."""

import configparser
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet

import dpmask_nb as dp
from dpmask_nb.files import sources_of
from dpmask_nb.formats import arrow, limits
from dpmask_nb.training.toys import toy_turns

ROOT = Path(__file__).parents[2]
ROLES = ["dialogue", "speaker", "text", "label"]
TALK = [
    ("pond", "Ana", "how deep is the pond", "ask"),
    ("pond", "Ben", "about a metre, señora", "tell"),
    ("pond", "Ben", "NA", "tell"),
    ("fish", "Cy", "=2+2 fish by the bank", "tell"),
    ("fish", "Ana", "are you sure of that", "ask"),
]
EXPECTED = pd.DataFrame(TALK, columns=ROLES)
DIALOGUES = [(name, own[ROLES[1:]].to_dict("list")) for name, own in EXPECTED.groupby("dialogue", sort=False)]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING, logger="dpmask_nb")


def rows(turns):
    return list(turns[ROLES].itertuples(index=False, name=None))


def as_parquet(frame, name="talk.parquet", **options):
    arrays = [Array([None if pd.isna(v) else str(v) for v in frame[name]], DataType.string()) for name in frame]
    write_parquet(Table.from_arrays(arrays, names=list(frame)), name, **options)
    return name


def as_lines(records, name="talk.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")
    return name


def as_json(records, name="talk.json"):
    Path(name).write_text(json.dumps(records), encoding="utf-8")
    return name


OWN = pd.DataFrame(
    {
        "Class": ["a", None, None, "b", None, None],
        "Who": ["T", "Ana", None, "T", "Ben", "T"],
        "said": ["why is it warm", "the sun is on it", "all day long", "who can add to that", "me", "go on then"],
        "Skill": ["Ask", "tell", "later", "ask", None, "urge"],
        "Asks": [1, 0, 0, 1, 0, 0],
        "Urges": [0, 0, np.nan, 1, 0, 1],
    }
)


@pytest.mark.parametrize(
    "options",
    [
        {"label": "Skill"},
        {"label": "D", "speaker": "B", "dialogue": "A"},
        {"label": "Skill", "dialogue": "", "speaker": ""},
        {"label": "Skill", "missing": "later", "blank": "none"},
        {"label": "Skill", "only_speakers": "T"},
        {"label": "Skill", "except_speakers": ["A*"]},
        {"label": "Skill", "codebook": {"ask": "Question", "later": None}},
        {"label": "Skill", "codebook": "codebook.csv"},
        {"label": ["Asks", "Urges"], "blank": "none"},
        {"label": ""},
    ],
    ids=str,
)
def test_a_frame_and_a_parquet_file_are_read_as_a_workbook_is(options):
    Path("codebook.csv").write_text("Code,Definition\nask,A question\ntell,A statement\nurge,A push\n")
    OWN.to_excel("DataFrame.xlsx", index=False)
    expected = dp.read_turns("DataFrame.xlsx", text="said", **options)
    before = OWN.copy()
    found = dp.read_turns(OWN, text="said", **options)
    pd.testing.assert_frame_equal(found, expected)
    assert found.attrs == expected.attrs and OWN.equals(before)
    stored = as_parquet(OWN.astype({"Urges": "Int64"}), "DataFrame.parquet")
    pd.testing.assert_frame_equal(dp.read_turns(stored, text="said", **options), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "category", "object"])
def test_numbered_codes_with_a_gap_keep_their_spelling(dtype):
    frame = EXPECTED.assign(label=pd.Series([1, 2, None, 10, 1]).astype(dtype))
    assert dp.read_turns(frame)["label"].fillna("").tolist() == ["1", "2", "", "10", "1"]


@pytest.mark.parametrize("index", [range(100, 220), [*range(60)] * 2, pd.Index(map(str, range(120)), name="id")])
def test_predictions_line_up_with_the_frame_that_was_read(index):
    frame = toy_turns(120).set_axis(index)
    turns = dp.read_turns(frame)
    model = dp.make_model("svm", progress=False).fit(*dp.hold_out(turns))
    frame["predicted"] = model.predict(turns)
    assert frame["predicted"].tolist() == model.predict(toy_turns(120)).tolist()


def test_a_blank_row_takes_its_index_with_it():
    assert dp.read_turns(EXPECTED.reindex([4, 9, 3])).index.tolist() == [4, 3]


def test_a_frames_index_and_headers_may_be_of_any_kind():
    assert rows(dp.read_turns(EXPECTED.set_index(["dialogue", "speaker"]))) == TALK
    assert rows(dp.read_turns(EXPECTED.set_axis([7, 7, 3, 2, 2]))) == TALK
    assert rows(dp.read_turns(pd.DataFrame(TALK), text=2, label=3, speaker=1, dialogue=0)) == TALK
    levels = pd.MultiIndex.from_tuples([("dialogue", ""), ("speaker", ""), ("text", ""), ("coder", "Ana")])
    assert rows(dp.read_turns(EXPECTED.set_axis(levels, axis="columns"), label="coder Ana")) == TALK
    with pytest.raises(dp.InputError, match="more than one column could be the text"):
        dp.read_turns(pd.concat([EXPECTED, EXPECTED["text"].str.upper()], axis="columns"))


def test_a_list_of_codes_is_several_codes():
    frame = EXPECTED.assign(label=[["tell", "ask"], np.array(["ask"]), [], (2, 1), None])
    labels = dp.read_turns(frame, blank="uncoded")["label"]
    assert labels.fillna("").tolist() == ["ask; tell", "ask", "", "1; 2", ""]


def test_lists_beside_a_column_of_talk_are_not_dialogues():
    spans = [[{"text": "the pond", "kind": "place"}]] * 5
    frame = EXPECTED.rename(columns={"speaker": "by"}).assign(spans=spans, tokens=EXPECTED["text"].str.split())
    assert rows(dp.read_turns(frame, speaker="by")) == rows(dp.read_turns(frame, "text", speaker="by")) == TALK


def test_frames_and_files_are_read_together_and_a_private_file_stays_known():
    EXPECTED.assign(text=EXPECTED["text"] + " again").to_csv("more.csv", index=False)
    Path("more.csv").chmod(0o600)
    turns = dp.read_turns(iter([EXPECTED, EXPECTED.assign(text="yes " + EXPECTED["speaker"]), "more.csv"]))
    assert len(turns) == 15 and turns["dialogue"].nunique() == 6
    assert sources_of(dp.read_turns(turns)) == sources_of(turns)
    assert "5 rows in 1 sheet" in str(dp.inspect_files(EXPECTED))


def with_turns(name, own):
    turns = [{"speaker": s, "utterance": t, "act": c} for s, t, c in zip(*own.values(), strict=True)]
    return {"id": name, "topic": "water", "turns": turns}


def with_lists(name, own):
    return {"id": name, "utterances": own["text"], "speakers": own["speaker"], "acts": own["label"], "tags": ["x"]}


def with_inner_lists(name, own):
    return {"dialogue_id": name, "turns": {"speaker": own["speaker"], "utterance": own["text"], "da": own["label"]}}


def with_roles(name, own):
    return {"id": name, "dialogue": own["text"], "roles": own["speaker"], "dialog_acts": own["label"]}


@pytest.mark.parametrize("record", [with_turns, with_lists, with_inner_lists, with_roles])
@pytest.mark.parametrize("store", [as_lines, as_json, pd.DataFrame, lambda records: as_json({"data": records})])
def test_a_dialogue_to_a_record(record, store):
    assert rows(dp.read_turns(store([record(*dialogue) for dialogue in DIALOGUES]))) == TALK


@pytest.mark.parametrize("store", [as_lines, as_json, pd.DataFrame])
@pytest.mark.parametrize("key", ["said", "dialogue"])
def test_lists_may_have_any_names(store, key):
    records = [{"ep": n, "text": "in sum", key: o["text"], "by": o["speaker"], "y": o["label"]} for n, o in DIALOGUES]
    assert rows(dp.read_turns(store(records), text=key, label="y", speaker="by", dialogue="ep")) == TALK


def test_dialogues_under_their_ids_and_one_alone():
    keyed = {name: {"utterances": o["text"], "speakers": o["speaker"], "acts": o["label"]} for name, o in DIALOGUES}
    assert rows(dp.read_turns(as_json(keyed))) == TALK
    assert rows(dp.read_turns(as_lines([keyed["pond"]], "pond.jsonl"))) == TALK[:3]


def test_lists_without_speakers_alternate_unless_told_otherwise(caplog):
    file = as_lines({"dialog": own["text"], "act": [2, 1, 1.0][: len(own["text"])]} for _, own in DIALOGUES)
    turns = dp.read_turns(file)
    assert "".join(turns["speaker"]) == "ABAAB" and "A and B" in caplog.text
    assert "".join(turns["dialogue"]) == "11122" and "".join(turns["label"]) == "21121"
    assert set(dp.read_turns(file, speaker="")["speaker"]) == {""}


def test_a_list_of_the_wrong_length_is_refused_and_an_absent_one_is_blank():
    records = [with_lists(*dialogue) for dialogue in DIALOGUES]
    with pytest.raises(dp.InputError, match=r"dialogue 2: 'utterances' has 2 item.* 'acts' has 1"):
        dp.read_turns(as_lines([records[0], records[1] | {"acts": ["ask"]}]))
    turns = dp.read_turns(as_lines([records[0], records[1] | {"acts": None, "speakers": ["Cy", None]}]))
    assert turns["label"].isna().tolist() == [False] * 3 + [True] * 2 and turns["speaker"].iloc[-1] != "Cy"


def test_a_folder_passes_over_parquet_and_json_that_hold_no_talk():
    Path("corpus").mkdir()
    as_parquet(EXPECTED, "corpus/talk.parquet")
    as_parquet(pd.DataFrame({"class": ["a", "b"], "size": [20, 24]}), "corpus/sizes.parquet")
    as_json({"messages": ["File saved.", "Not found."]}, "corpus/strings.json")
    assert rows(dp.read_turns("corpus")) == TALK


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a Parquet file"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: data[:4] + data[-30:], "damaged"),
        (lambda data: data[:4] + bytes(60) + data[64:], "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_parquet_file_gets_a_message(damage, message):
    path = Path(as_parquet(EXPECTED))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dp.InputError, match=message):
        dp.read_turns(path)


def test_the_limits_hold(monkeypatch):
    long = EXPECTED.assign(text="a" * (limits.MAX_CELL + 1))
    listed = [{"dialog": long["text"].tolist()}]
    for source in long, as_parquet(long), as_lines(listed), pd.DataFrame(listed):
        with pytest.raises(dp.InputError, match="a cell is over the limit"):
            dp.read_turns(source)
    monkeypatch.setattr(arrow, "MAX_UNPACKED", 200_000)
    with pytest.raises(dp.InputError, match="when it is unpacked"):
        dp.read_turns(as_parquet(long, compression="snappy"))
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    lists, turns = ([record(*dialogue) for dialogue in DIALOGUES] for record in (with_lists, with_turns))
    for source in EXPECTED, as_parquet(EXPECTED), as_lines(lists), pd.DataFrame(lists), pd.DataFrame(turns):
        with pytest.raises(dp.InputError, match="limit of 4 rows"):
            dp.read_turns(source)


def test_what_is_neither_a_file_nor_a_table_gets_a_message():
    for given in [{"text": "why"}], {"text": ["why"]}, None, EXPECTED[:0], pd.DataFrame():
        with pytest.raises(dp.InputError, match=r"DataFrame"):
            dp.read_turns(given)
    with pytest.raises(dp.InputError, match="not a table"):
        dp.label_files("model", EXPECTED, "out.csv")


@pytest.mark.slow
def test_with_the_real_datasets_and_pyarrow(tmp_path):
    """Runs `test_datasets.py`, and this file again now that pandas keeps its strings in pyarrow."""
    settings = configparser.ConfigParser()
    settings.read(ROOT / "settings.ini")
    folder = tmp_path / "site-packages"  # under another name, dill would pickle these libraries whole
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*pip, *settings["tests"]["datasets"].split()], check=True)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    tests = [sys.executable, "-m", "pytest", "-m", "not slow", __file__, Path(__file__).with_name("test_datasets.py")]
    done = subprocess.run(tests, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
