"""Hugging Face's `datasets`, and the Parquet that it and pandas write."""

from datetime import datetime

import pandas as pd
import pytest

import dpmask_nb as dp

datasets = pytest.importorskip("datasets", reason="a slow test of test_tables_in_memory.py installs it and runs these")

ACT = datasets.ClassLabel(names=["ask", "tell"])
WHO = datasets.ClassLabel(names=["Ana", "Ben"])
TEXT = datasets.Value("string")
SAID = ["how deep is it", "about a metre", "are there fish"]
LISTS = {"text": SAID, "speaker": [0, 1, 0], "act": [0, 1, -1]}
TYPES = {"text": TEXT, "speaker": WHO, "act": ACT}
TURNS = [dict(zip(LISTS, turn, strict=True)) for turn in zip(*LISTS.values(), strict=True)]
FORMS = {
    "rows": (TURNS * 2, TYPES),
    "lists": ([LISTS] * 2, {key: datasets.Sequence(feature) for key, feature in TYPES.items()}),
    "turns": ([{"turns": TURNS}] * 2, {"turns": [TYPES]}),
    "large": ([{"turns": TURNS}] * 2, {"turns": datasets.LargeList(TYPES)}),
    "inner lists": ([{"turns": LISTS}] * 2, {"turns": datasets.Sequence(TYPES)}),
}


def dataset_of(records, features):
    return datasets.Dataset.from_list(records, datasets.Features(features))


@pytest.mark.parametrize("form", FORMS)
def test_classes_get_their_names_in_a_dataset_and_in_its_parquet(form, tmp_path):
    dataset = dataset_of(*FORMS[form])
    dataset.to_parquet(tmp_path / "train.parquet")
    for source in dataset, dataset.with_format("pandas"), dataset.with_format("numpy"), tmp_path / "train.parquet":
        turns = dp.read_turns(source, blank="uncoded")
        assert turns["text"].tolist() == SAID * 2 and turns["speaker"].tolist() == ["Ana", "Ben", "Ana"] * 2
        assert turns["label"].fillna("").tolist() == ["ask", "tell", ""] * 2
        assert turns["dialogue"].nunique() == (1 if form == "rows" else 2)
    assert dp.read_turns(dataset.to_pandas(), missing="-1", blank="uncoded")["label"][:2].tolist() == ["0", "1"]


def test_a_selection_is_read_in_its_own_order():
    assert dp.read_turns(dataset_of(TURNS, TYPES).select([1, 0]))["text"].tolist() == SAID[1::-1]


def test_several_classes_on_a_row():
    records = [{"text": text, "labels": codes} for text, codes in zip(SAID, [[1, 0], [1], []], strict=True)]
    turns = dp.read_turns(dataset_of(records, {"text": TEXT, "labels": datasets.List(ACT)}), blank="uncoded")
    assert turns["label"].fillna("").tolist() == ["ask; tell", "tell", ""]


def test_pictures_are_left_out_and_never_opened():
    records = [turn | {"slide": {"bytes": b"not a picture", "path": None}} for turn in TURNS]
    assert "slide" not in dp.read_turns(dataset_of(records, TYPES | {"slide": datasets.Image()}))


def test_splits_and_streams_get_a_message():
    dataset = dataset_of(TURNS, TYPES)
    with pytest.raises(dp.InputError, match=r"splits 'train'.*'test'.*dataset\['train'\]"):
        dp.read_turns(datasets.DatasetDict(train=dataset, test=dataset))
    with pytest.raises(dp.InputError, match="streaming"):
        dp.read_turns(dataset.to_iterable_dataset())
    with pytest.raises(dp.InputError, match="Make it a pandas DataFrame"):
        dp.read_turns(dataset.data.table)


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", "brotli", "lz4", None])
def test_pandas_parquet_reads_as_its_frame(compression, tmp_path):
    columns = {"text": SAID, "speaker": pd.Categorical(["Ana", "Ben", "Ana"]), "label": [1, None, 2]}
    others = {"sent": datetime(2024, 5, 1, 9, 30), "pause": pd.Timedelta(seconds=3), "seen": True, "note": None}
    frame = pd.DataFrame(columns | others | {"dialogue": "pond"}, index=[9, 4, 6])
    frame.to_parquet(tmp_path / "talk.parquet", compression=compression)
    in_memory = dp.read_turns(frame).reset_index(drop=True)  # a file's rows are numbered afresh
    pd.testing.assert_frame_equal(dp.read_turns(tmp_path / "talk.parquet"), in_memory)
