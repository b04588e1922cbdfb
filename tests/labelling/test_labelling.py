"""Labelling files: chunks against one call of `predict`, and workbooks against openpyxl, calamine and LibreOffice."""

import io
import logging
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
from copy import copy
from datetime import date, datetime, time
from functools import cache, partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from python_calamine import CalamineWorkbook

import dpmask_nb as dp
from dpmask_nb.errors import InputError
from dpmask_nb.labelling.chunks import predict_in_chunks, read_chunk
from dpmask_nb.labelling.label import label_files
from dpmask_nb.labelling.workbook_copy import WorkbookCopy
from dpmask_nb.models.plugins import OwnModel, _OwnSettings
from dpmask_nb.reading.folders import read_sheets
from dpmask_nb.training.settings import Settings
from dpmask_nb.training.toys import toy_turns

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
HMM = V1 / "kinds" / "hmm" / "model"
NEW = ["predicted_code", "probability", "runner_up"]
TALK = toy_turns(6, seed=3)["text"].tolist()
read_excel = partial(pd.read_excel, engine="openpyxl")
needs_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice's soffice on the PATH")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING, logger="dpmask_nb")


@cache
def load(folder):
    return dp.load_model(folder, device="cpu")


@pytest.fixture
def model():
    return load(HMM)


def save(name, texts=TALK, **columns):
    path, table = Path(name), pd.DataFrame({"speaker": "T", "text": texts} | columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_excel(path, index=False) if path.suffix == ".xlsx" else table.to_csv(path, index=False)
    return path


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if path.name != ".dpmask")


# Chunks


def assert_as_one_call(model, turns, size):
    coded, chances = predict_in_chunks(model, turns, size=size), model.predict_proba(turns)
    pd.testing.assert_series_equal(coded["predicted_code"], model.predict(turns), check_names=False)
    for (_, row), (_, chance) in zip(coded.iterrows(), chances.iterrows(), strict=True):
        if chance.isna().all():
            assert row.isna().all()
            continue
        assert row["probability"] == pytest.approx(chance[row["predicted_code"]], abs=1e-4)
        others = chance.drop(row["predicted_code"])
        assert others[row["runner_up"]] == pytest.approx(others.max(), abs=1e-4)


@pytest.mark.parametrize("kind", ["text-to-text", "bert", "casa", "crf", "hmm", "sgnn", "svm"])
def test_each_kind_of_model_predicts_in_chunks_as_in_one_call(kind):
    turns = toy_turns(24).assign(dialogue=list("aabacb" * 4), codable=[True, True, False] * 8).set_axis([0] * 24)
    assert_as_one_call(load(V1 / "kinds" / kind / "model"), turns, size=5)


ROWS = st.tuples(st.sampled_from("ab"), st.sampled_from("TS"), st.sampled_from([*TALK, ""]), st.booleans())


@settings(max_examples=20)
@given(rows=st.lists(ROWS, min_size=1, max_size=12), context=st.integers(0, 3), size=st.integers(1, 4))
@example(rows=[("a", "T", text, True) for text in TALK], context=1, size=1)
def test_no_cut_changes_a_window(rows, context, size):
    model = copy(load(V1 / "model"))
    model.settings = model.settings.model_copy(update={"context": context})
    assert_as_one_call(model, pd.DataFrame(rows, columns=["dialogue", "speaker", "text", "codable"]), size)


def test_a_class_of_the_users_sees_whole_dialogues_and_stores_nothing():
    class ByLength:
        def __init__(self, seed): ...
        def fit(self, train, val): ...
        def predict_proba(self, turns):
            share = 1 / turns.groupby("dialogue")["text"].transform("size")
            return pd.DataFrame({"ask": share, "tell": 1 - share})

    model = OwnModel("by-length", _OwnSettings(), ByLength).fit(toy_turns(60))
    assert_as_one_call(model, toy_turns(30), size=2)
    label_files(model, save("in.csv"), "out.csv")
    assert listing() == ["in.csv", "out.csv"]


def test_a_very_long_dialogue_gets_a_notice_only_if_it_cannot_be_cut(model, caplog):
    turns = pd.DataFrame({"speaker": "T", "text": ["why"] * 10_001, "codable": False})
    predict_in_chunks(load(V1 / "model"), turns)
    assert not caplog.records
    predict_in_chunks(model, turns)
    assert "10,001 rows" in caplog.text


def test_a_version_1_chunk_opens():
    [path] = (V1 / "chunks").iterdir()
    expected = pd.read_csv(V1 / "expected.csv", index_col=0).drop(columns="masked").to_numpy()
    found = read_chunk(path)
    assert [found["runner_up"], found["predicted"]] == expected.argsort().T[-2:].tolist()
    assert np.allclose(found["probability"], expected.max(axis=1), atol=1e-4)


def test_a_version_1_chunk_is_resumed_from(caplog):
    folder = Path(shutil.copytree(V1 / "chunks", "chunks"))
    predict_in_chunks(load(V1 / "model"), dp.read_turns(V1 / "turns.csv")[40:], folder)
    assert "Resuming: 20 of 20" in caplog.text


def test_stored_work_is_used_only_by_the_same_model_on_the_same_rows(caplog):
    turns, folder = toy_turns(20).assign(dialogue="one"), Path("chunks")

    def resumed(model, turns):
        caplog.clear()
        coded = predict_in_chunks(model, turns, folder, size=5)
        pd.testing.assert_frame_equal(coded, predict_in_chunks(model, turns, size=5))
        return sum(int(count) for count in re.findall(r"Resuming: (\d+)", caplog.text))

    model = dp.load_model(V1 / "model", device="cpu")
    assert model.settings.context == 1
    assert [resumed(load(V1 / "model"), turns), resumed(model, turns)] == [0, 20]
    for column, value in {"text": "why", "speaker": "Zoë", "codable": False}.items():
        edited = turns.assign(codable=True)
        edited.loc[4, column] = value  # the last row of one chunk, and context for the next
        assert resumed(model, edited) == (15 if column == "codable" else 10)
    model.classifier_.head.bias.data[0] += 1
    assert resumed(model, turns) == 0


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:50], lambda text: text.replace("0.", "0.1"), lambda text: text.replace('n": 2', 'n": 3')],
    ids=["cut short", "changed", "newer"],
)
def test_a_damaged_chunk_is_coded_again(model, damage, caplog):
    first = predict_in_chunks(model, toy_turns(8), Path("chunks"))
    [path] = Path("chunks").iterdir()
    path.write_text(damage(path.read_text()))
    assert predict_in_chunks(model, toy_turns(8), Path("chunks")).equals(first) and not caplog.records


def test_there_is_one_bar_and_one_notice_about_speakers(caplog, capsys, monkeypatch):
    from tqdm import tqdm

    bars, start = [], tqdm.__init__

    def noting(self, *args, **options):
        bars.extend([] if options.get("disable") else [options.get("total")])
        start(self, *args, **options)

    monkeypatch.setattr(tqdm, "__init__", noting)
    monkeypatch.setattr("dpmask_nb.progress.is_watched", lambda: True)
    model = copy(load(V1 / "crf-asn" / "model"))
    model._knows_speakers = True
    predict_in_chunks(model, toy_turns(30).assign(speaker=""), size=5)
    assert bars == [30] and len(caplog.records) == 1 and model.settings.progress == Settings().progress


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_and_leaves_the_output_alone(caplog):
    turns = toy_turns(2200)
    label_files(load(V1 / "model"), save("in.xlsx", turns["text"][:5].tolist()), "out.xlsx")
    earlier = Path("out.xlsx").read_bytes()
    save("in.xlsx", turns["text"].tolist()).chmod(0o600)

    def kill_during_the_third_chunk(event, args):
        if event == "os.rename" and len(list(Path().glob(".*/chunk-*"))) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    def label_until_killed():
        torch.set_num_threads(1)  # a fork has none of its parent's threads
        sys.addaudithook(kill_during_the_third_chunk)
        label_files(load(V1 / "model"), "in.xlsx", "out.xlsx")

    run = multiprocessing.get_context("fork").Process(target=label_until_killed)
    run.start()
    run.join()
    assert run.exitcode == -signal.SIGKILL
    assert Path("out.xlsx").read_bytes() == earlier
    assert {path.stat().st_mode & 0o777 for path in Path().glob(".*/chunk-*")} == {0o600}
    stored = "".join(path.read_text() for path in Path(".out.xlsx.unfinished").rglob("*.json"))
    assert set(re.findall(r"[a-z]+", stored)).isdisjoint({*" ".join(turns["text"]).split(), *turns["label"]} - {"a"})
    coded = label_files(V1 / "model", "in.xlsx", "out.xlsx")
    assert "Resuming: 2,000 of 2,200" in caplog.text and listing() == ["in.xlsx", "out.xlsx"]
    written = pd.read_excel("out.xlsx", engine="calamine")
    assert written["predicted_code"].equals(load(V1 / "model").predict(coded))


# Where the output goes


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.jsonl", "out.xlsx"])
@pytest.mark.parametrize("given", ["in.csv", "in.xlsx"])
def test_each_format_holds_what_is_returned(model, given, out):
    save(given, label=["mine", *[None] * 5], codable=[True, False] * 3)
    coded = label_files(model, given, out)
    read = {".jsonl": lambda: pd.read_json(out, lines=True), ".xlsx": lambda: read_excel(out)}
    written = read.get(Path(out).suffix, lambda: pd.read_csv(out, sep="\t" if "tsv" in out else ","))()
    assert written.columns.tolist() == ["speaker", "text", "label", "codable", *NEW] and written["label"][0] == "mine"
    pd.testing.assert_frame_equal(written[NEW], coded[NEW], atol=1e-4)
    assert coded[NEW].isna().all(axis=1).tolist() == [False, True] * 3
    assert listing() == [given, out] and coded.attrs["written"] == [out]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_second_model_adds_its_own_columns(model, suffix):
    first = label_files(model, save(f"in{suffix}"), f"one{suffix}")
    second = label_files(load(V1 / "model"), f"one{suffix}", f"two{suffix}")
    back = dp.read_turns(f"two{suffix}")
    assert back.columns[-6:].tolist() == [*NEW, *(f"{name}_2" for name in NEW)]
    assert (
        back["predicted_code"].tolist() == first["predicted_code"].tolist() == second["input_predicted_code"].tolist()
    )
    assert back["predicted_code_2"].tolist() == second["predicted_code"].tolist()


def test_several_workbooks_or_a_flag_give_a_plain_table(model, caplog):
    label_files(model, save("a.xlsx"), "one.xlsx", table=True)
    assert not caplog.records
    label_files(model, iter(["a.xlsx", save("b.xlsx")]), "two.xlsx")
    assert "give a folder" in caplog.text
    assert [list(read_excel(name, sheet_name=None)) for name in ("one.xlsx", "two.xlsx")] == [["Coded"]] * 2
    assert read_excel("two.xlsx")["source_sheet"].tolist() == ["a"] * 6 + ["b"] * 6


def test_a_folder_gets_a_copy_of_each_under_names_that_differ(model):
    names = ["a/day.csv", "b/day.csv", "c/a-day.csv", "d/Night.csv", "e/night.csv", "f/noon.xlsx", "f/noon.csv"]
    inputs = [save(name, TALK[: n + 1] if n < 6 else ["hi"]) for n, name in enumerate(names)]
    for _ in range(2):
        written = label_files(model, inputs, "out/").attrs["written"]
        assert len({name.lower() for name in listing("out")}) == len(listing("out")) == len(names)
    for before, after in zip(inputs, written, strict=True):
        assert dp.read_turns(after)["text"].equals(dp.read_turns(before)["text"]) and after.endswith(before.suffix)


def test_transcripts_become_workbooks_and_json_lines_stays(model):
    Path("day.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nT: -3 plus 4\n")
    Path("night.jsonl").write_text('{"speaker": "T", "text": "=2+2", "label": "mine"}\n')
    inputs = ["day.srt", save("day.xlsx"), "night.jsonl"]
    for _ in range(2):
        written = label_files(model, inputs, "out/").attrs["written"]
        assert listing("out") == ["day.srt.xlsx", "day.xlsx", "night.jsonl"]
    columns = ["speaker", "text", "label"]
    assert dp.read_turns(written)[columns].equals(dp.read_turns(inputs)[columns])


def test_only_one_roles_rows_are_coded(model):
    label_files(model, save("in.xlsx", speaker=["T", "Ana"] * 3), "out.xlsx", only_speakers="T")
    assert read_excel("out.xlsx")[NEW].notna().sum(axis=1).tolist() == [3, 0] * 3


def test_a_codebook_is_never_replaced(model):
    Path("codes.csv").write_text("spelling,code\nQ,ask\n")
    with pytest.raises(InputError, match="would overwrite the codebook"):
        label_files(model, save("in.csv"), "codes.csv", codebook="codes.csv")


def test_a_folders_own_files_are_never_replaced(model):
    mine = [save("out/a.csv"), save("out/a-coded.csv", ["other talk"]), Path("out/b.csv")]
    mine[-1].write_text("code,meaning\nask,a question\n")
    before = [path.read_bytes() for path in mine]
    written = label_files(model, ["out/a.csv", save("b.csv")], "out").attrs["written"]
    assert [Path(path).name for path in written] == ["a-coded-2.csv", "b-coded.csv"]
    assert [path.read_bytes() for path in mine] == before


def test_codes_typed_into_an_earlier_output_are_never_replaced(model):
    label_files(model, save("in.xlsx", Code=["ask", *[None] * 5]), "out/")
    book = openpyxl.load_workbook("out/in.xlsx")
    book.active["C4"] = "tell"
    book.save("out/in.xlsx")
    with pytest.raises(InputError, match="has been edited"):
        label_files(model, "in.xlsx", "out/in.xlsx")
    label_files(model, "in.xlsx", "out/")
    assert listing("out") == ["in-coded.xlsx", "in.xlsx"] and dp.read_turns("out/in.xlsx")["label"].count() == 2


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ("in.csv", "in.csv", "would overwrite the input"),
        ("in.csv", "long.csv", "no proof that it is an unedited output"),
        ("in.csv", "out.xlsm", r"\.xlsx"),
        ("in.csv", "", "no name"),
        ("in.csv", "long.csv/", "Cannot write"),
        ("absent.csv", "out/", "no file or folder"),
        ("long.csv", "out.xlsx", "32,767"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_runs(model, given, out, message):
    save("in.csv"), save("long.csv", ["a" * 40_000])
    model = copy(model)
    model._predict = lambda turns: pytest.fail("the model ran")
    with pytest.raises(InputError, match=message):
        label_files(model, given, out)
    assert listing() == ["in.csv", "long.csv"]


def test_an_untrained_model_is_refused():
    with pytest.raises(InputError, match="not been trained"):
        label_files(dp.make_model("hmm"), save("in.csv"), "out.csv")


# Copies of workbooks


def transcript(page, top=0, header=None):
    page.write_row(top, 0, ["Speaker", "Sentence", "Code"], header)
    for row, text in enumerate(TALK, top + 1):
        page.write_row(row, 0, ["T", text])


def workbook(name, dress=lambda book, page: None):
    with xlsxwriter.Workbook(name) as book:
        transcript(page := book.add_worksheet("Talk"))
        dress(book, page)
    return name


def busy_workbook(name="in.xlsx"):
    picture = io.BytesIO()
    Image.new("RGB", (20, 20), "teal").save(picture, "png")
    with xlsxwriter.Workbook(name) as book:
        bold = book.add_format({"bold": True, "bg_color": "#FFEE99"})
        totals, monday, tuesday, old = map(book.add_worksheet, ["Totals", "Mon & <day>", "Tuesday", "Old"])
        totals.write_row("A1", ["Day", "Rows"])
        totals.write_formula("B2", "=COUNTA(Tuesday!B2:B7)", value=6)
        chart = book.add_chart({"type": "column"})
        chart.add_series({"values": "=Totals!$B$2:$B$2"})
        totals.insert_chart("D2", chart)
        monday.merge_range("A1:C1", "Halves", bold)
        transcript(monday, top=2, header=bold)
        monday.write_formula("A5", "=A4", value="T")
        monday.write_rich_string("B11", "why ", bold, "not")
        monday.write_row("A12", ["Speaker", "Sentence", "Code"])
        monday.write_string("B13", "=2+2")
        monday.write("C4", "mine")
        monday.write_comment("C4", "Unsure")
        monday.write_blank("F4", None, bold)
        monday.write_blank("J4", None, bold)
        monday.data_validation("C4:C13", {"validate": "list", "source": ["mine", "yours"]})
        monday.conditional_format("C4:C13", {"type": "no_blanks", "format": bold})
        monday.insert_image("A15", "picture.png", {"image_data": picture})
        monday.autofilter("A3:C13")
        monday.set_row(5, None, None, {"hidden": True})
        monday.set_column("B:B", 50)
        monday.set_column("E:XFD", None, None, {"hidden": True})
        monday.freeze_panes(3, 0)
        monday.insert_button("A17", {"caption": "Press"})
        transcript(tuesday)
        tuesday.add_table("A1:C7", {"columns": [{"header": h} for h in ("Speaker", "Sentence", "Code")]})
        transcript(old)
        old.hide()
    return name


def parts(path):
    with ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def rezip(path, change):
    changed = dict(change(name, content) for name, content in parts(path).items())
    with ZipFile(path, "w") as file:
        for name, content in changed.items():
            file.writestr(name, content)


def values(path):
    book = CalamineWorkbook.from_path(path)
    pages = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    return {page.name: page.to_python(skip_empty_area=False) for page in pages}


def test_a_copy_keeps_everything_and_adds_three_columns(model):
    coded = label_files(model, busy_workbook(), "out.xlsx")
    before, after = parts("in.xlsx"), parts("out.xlsx")
    changed = {name for name in before if before[name] != after[name]}
    assert list(before) == list(after)
    assert changed == {"xl/workbook.xml", "xl/tables/table1.xml", *(f"xl/worksheets/sheet{n}.xml" for n in (2, 3))}
    for data_only in (True, False):
        old, new = (openpyxl.load_workbook(n, data_only=data_only, rich_text=True) for n in ("in.xlsx", "out.xlsx"))
        for page in old:
            for cell in (cell for row in page["A1:C20"] for cell in row):
                twin = new[page.title][cell.coordinate]
                assert (twin.value, twin.data_type, twin._style) == (cell.value, cell.data_type, cell._style)
    monday, was = new["Mon & <day>"], old["Mon & <day>"]
    for feature in ("merged_cells", "data_validations", "freeze_panes"):
        assert getattr(monday, feature) == getattr(was, feature)
    assert monday["C4"].comment.text == "Unsure" and monday.row_dimensions[6].hidden and monday["J4"].font.bold
    assert len(monday._images) == len(monday.conditional_formatting) == 1
    assert [cell.value for cell in monday[3][3:6]] == [cell.value for cell in monday[12][3:6]] == NEW
    assert all(cell._style == monday["C3"]._style for cell in monday[3][3:6])
    widths = monday.column_dimensions
    assert all(widths[c].width > len(name) and not widths[c].hidden for c, name in zip("DEF", NEW, strict=True))
    assert (widths["G"].hidden, widths["G"].max, widths["B"].width) == (True, 16384, was.column_dimensions["B"].width)
    rows = [*(monday[n] for n in (4, 5, 6, 7, 8, 9, 11, 13)), *new["Tuesday"][2:7]]
    assert [[cell.value for cell in row[3:6]] for row in rows] == coded[NEW].round(4).to_numpy().tolist()
    assert monday.auto_filter.ref == "A3:F13" and b"!$A$3:$F$13<" in after["xl/workbook.xml"]
    [table] = new["Tuesday"].tables.values()
    assert (table.ref, table.autoFilter.ref, table.column_names[3:]) == ("A1:F7", "A1:F7", NEW)
    original = dp.read_turns("in.xlsx").drop(columns="dialogue")
    assert dp.read_turns("out.xlsx")[original.columns].equals(original)


@pytest.mark.parametrize(
    ("dress", "first"),
    [
        (lambda book, page: page.write("F30", "a note"), "G"),
        (lambda book, page: page.write_formula("E2", '=""', value=""), "F"),
        (lambda book, page: page.merge_range("D2:F2", ""), "G"),
        (lambda book, page: page.write_comment("E2", "hm"), "F"),
        (lambda book, page: page.data_validation("E2:E9", {"validate": "list", "source": ["x"]}), "F"),
        (lambda book, page: page.data_validation("A2:XFD2", {"validate": "list", "source": ["x"]}), "D"),
        (lambda book, page: page.insert_textbox("E2", "hm", {"width": 100}), "G"),
        (lambda book, page: page.write_blank("Z2", None, book.add_format({"bold": True})), "D"),
    ],
    ids=["value", "formula", "merge", "comment", "drop-down", "whole row", "shape", "format"],
)
def test_the_columns_go_beyond_everything_used(model, dress, first):
    label_files(model, workbook("in.xlsx", dress), "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active[f"{first}1"].value == "predicted_code"


def sortable(page, kind, area="A1:C7", **options):
    headers = [{"header": header} for header in ("Speaker", "Sentence", "Code")]
    page.autofilter(area) if kind == "filter" else page.add_table(area, {"columns": headers} | options)


@pytest.mark.parametrize("kind", ["filter", "table"])
@pytest.mark.parametrize(
    ("beside", "area"),
    [
        (lambda page: page.write_column("D1", ["Notes", "hm"]), "A1:G7"),
        (lambda page: page.insert_textbox("E2", "hm", {"width": 100}), "A1:I7"),
        (lambda page: page.write_column("E1", ["Total", 6]), "A1:C7"),
        (lambda page: page.merge_range("D2:D3", "both"), "A1:C7"),
    ],
    ids=["notes", "gap", "totals", "merge"],
)
def test_a_sort_takes_the_predictions_along_or_a_notice_says_not(model, kind, beside, area, caplog):
    label_files(model, workbook("in.xlsx", lambda book, page: (sortable(page, kind), beside(page))), "out.xlsx")
    page = openpyxl.load_workbook("out.xlsx").active
    assert [page.auto_filter.ref, *(table.ref for table in page.tables.values())][-1] == area
    assert ("could not be widened" in caplog.text) == (area == "A1:C7")
    for table in page.tables.values():
        assert table.column_names == [cell.value for cell in page[table.ref][0]]
        assert len({column.id for column in table.tableColumns}) == len(table.column_names)


def test_a_codebook_beside_the_transcript_is_not_widened(model):
    codebook = {"data": [["ask"], ["tell"]], "columns": [{"header": "Scheme"}]}
    label_files(model, workbook("in.xlsx", lambda book, page: page.add_table("E1:E3", codebook)), "out.xlsx")
    assert parts("out.xlsx")["xl/tables/table1.xml"] == parts("in.xlsx")["xl/tables/table1.xml"]


@pytest.mark.parametrize(("given", "after"), [("A1:Z7", "A1:Z7"), ("A1:D7", "A1:F7"), ("A1:C7", "A1:F7")])
def test_stripes_do_not_push_the_columns_out_of_sight(model, given, after):
    label_files(model, workbook("in.xlsx", lambda book, page: page.add_table(given, {"header_row": False})), "out.xlsx")
    page = openpyxl.load_workbook("out.xlsx").active
    [table] = page.tables.values()
    assert (page["D1"].value, table.ref, len(table.tableColumns)) == ("predicted_code", after, len(page[after][0]))


def test_a_tables_totals_get_no_prediction(model):
    def dress(book, page):
        sortable(page, "table", "A1:C8", total_row=True)
        page.write("A8", "Total")

    label_files(model, workbook("in.xlsx", dress), "out.xlsx")
    assert [bool(row[3]) for row in values("out.xlsx")["Talk"]] == [True] * 7 + [False]


def prefixed(content):
    return re.sub(rb"<(/?)(?=\w)", rb"<\1x:", content).replace(b"xmlns=", b"xmlns:x=")


def strict(content):
    content = content.replace(b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml")
    return content.replace(b"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument")


def of_sheet(change):
    return lambda name, content: (name, change(content) if name.endswith("sheet1.xml") else content)


@pytest.mark.parametrize(
    "change",
    [
        of_sheet(lambda content: re.sub(rb' r="\w+"', b"", content)),
        of_sheet(prefixed),
        of_sheet(lambda content: re.sub(rb"(<row|<c |</row>)", rb"\n  \1", content)),
        of_sheet(lambda content: re.sub(rb"<dimension[^>]*>", b"", content)),
        lambda name, content: (name, strict(content)),
        lambda name, content: (name.replace("sheet1", "talk"), content.replace(b"sheet1.xml", b"talk.xml")),
        lambda name, content: (name, content.replace(b'Target="worksheets', b'Target="/xl/worksheets')),
    ],
    ids=["no addresses", "prefix", "indented", "no dimension", "strict", "another name", "absolute target"],
)
def test_other_programs_spellings_of_the_format(model, change):
    label_files(model, workbook("in.xlsx"), "usual.xlsx")
    rezip("in.xlsx", change)
    label_files(model, "in.xlsx", "out.xlsx")
    assert values("out.xlsx") == values("usual.xlsx")


def test_a_long_worksheet_declares_its_namespaces_once(model):
    save("in.xlsx", toy_turns(1500)["text"].tolist())
    namespace = b'<worksheet xmlns:ac="urn:example" '
    rezip("in.xlsx", of_sheet(lambda c: c.replace(b"<worksheet ", namespace).replace(b"<row ", b'<row ac:d="1" ')))
    coded = label_files(model, "in.xlsx", "out.xlsx")
    content = parts("out.xlsx")["xl/worksheets/sheet1.xml"]
    assert content.count(b"urn:example") == content.count(b"spreadsheetml/2006/main") == 1
    assert content.count(b' ac:d="1"') == 1501
    assert [row[2] for row in values("out.xlsx")["Sheet1"][1:]] == coded["predicted_code"].tolist()


@settings(max_examples=15)
@given(code=st.text(alphabet="'=-+ \t\r\n\"<&_x0041é😀\x07", min_size=1, max_size=9))
@example(code="_x0041_")
@example(code="=2+2")
def test_any_code_stays_text(code):
    sheets = read_sheets(workbook("in.xlsx"))
    added = pd.DataFrame({"predicted_code": [code] * 6, "probability": 0.5, "runner_up": "007"})
    Path("out.xlsx").write_bytes(WorkbookCopy(sheets, Path("out.xlsx")).filled(added))
    assert values("out.xlsx")["Talk"][1][3:] == [code, 0.5, "007"]
    assert openpyxl.load_workbook("out.xlsx").active["D2"].data_type == "s"


def test_a_workbook_that_cannot_be_copied_is_refused_and_can_still_be_a_table(model):
    rezip(workbook("in.xlsx"), of_sheet(lambda content: content.replace(b"<worksheet", b"<!DOCTYPE w><worksheet")))
    with pytest.raises(InputError, match=r"Cannot add columns .*--table"):
        label_files(model, "in.xlsx", "out.xlsx")
    assert listing() == ["in.xlsx"] and len(label_files(model, "in.xlsx", "out.xlsx", table=True)) == 6


def test_macros_stay_in_an_xlsm_copy_and_out_of_an_xlsx(model, caplog):
    Path("macros.bin").write_bytes(b"never run")
    label_files(model, workbook("in.xlsm", lambda book, page: book.add_vba_project("macros.bin")), "out/")
    assert parts("out/in.xlsm")["xl/vbaProject.bin"] == b"never run" and not caplog.records
    label_files(model, "in.xlsm", "out.xlsx")
    assert b"macroEnabled" not in parts("out.xlsx")["[Content_Types].xml"] and "Write .xlsm" in caplog.text
    assert values("out.xlsx") == values("out/in.xlsm")


def test_a_last_row_that_is_only_a_formula_without_a_result_is_coded(model):
    book = openpyxl.load_workbook(workbook("in.xlsx"))
    book.active["B9"] = "=2+2"
    book.save("in.xlsx")
    coded = label_files(model, "in.xlsx", "out.xlsx")
    row = [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[9]]
    assert row[1::2][:2] == ["=2+2", coded["predicted_code"].iloc[-1]]


def libreoffice(kind, *paths):
    profile = f"-env:UserInstallation={(Path.cwd().parent / 'libreoffice').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", "converted", *paths]
    subprocess.run(command, check=True, capture_output=True, timeout=300)


@pytest.mark.slow
@needs_libreoffice
def test_libreoffice_opens_the_copy_with_its_filter_and_table_widened(model):
    coded = label_files(model, busy_workbook(), "out.xlsx")
    libreoffice("ods", "out.xlsx")
    assert values("converted/out.ods")["Tuesday"] == values("out.xlsx")["Tuesday"]
    monday = values("converted/out.ods")["Mon & <day>"]
    assert monday[12][1:6] == ["=2+2", "", *coded[NEW].round(4).iloc[7]] and monday[4][0] == "T"
    opened = parts("converted/out.ods")
    ranges = re.findall(
        rb'<table:database-range [^>]*target-range-address="[^"]*?\.(\w+):[^"]*\.(\w+)"', opened["content.xml"]
    )
    assert set(ranges) == {(b"A3", b"F13"), (b"A1", b"F7")}
    assert any(name.startswith("Pictures/") for name in opened) and "Object 1/content.xml" in opened


@pytest.mark.slow
@needs_libreoffice
@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_an_older_workbook_keeps_its_sheets_and_values_in_place(model, kind, caplog):
    def dress(book, page):
        stamps = {date(2024, 3, 1): "yyyy-mm-dd", time(10, 30): "hh:mm", datetime(2024, 3, 1, 9): "yyyy-mm-dd hh:mm"}
        other = book.add_worksheet("Other")
        for row, (value, spelling) in enumerate(stamps.items(), 3):
            other.write(row, 2, value, book.add_format({"num_format": spelling}))
        other.write_row("B9", [2.5, "007", "https://example.org"])
        other.write_string("B10", "=2+2")
        other.hide()

    libreoffice(kind, workbook("in.xlsx", dress))
    coded = label_files(model, f"converted/in.{kind}", "out.xlsx")
    old, new = values(f"converted/in.{kind}"), values("out.xlsx")
    assert new["Other"] == old["Other"] and [row[:3] for row in new["Talk"]] == old["Talk"]
    assert [row[3] for row in new["Talk"]] == [
        "predicted_code",
        *coded["predicted_code"],
    ] and "no formatting" in caplog.text
    assert openpyxl.load_workbook("out.xlsx")["Other"].sheet_state == "hidden"
