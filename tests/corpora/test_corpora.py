"""The public corpora, against their published counts and files. Failures report counts, never corpus text."""

import hashlib
import re
import shutil
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import combinations

import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from dpmask_nb.corpora import talkmoves
from dpmask_nb.corpora.load import _first_share, load_corpus
from dpmask_nb.corpora.talkmoves import shuffled
from dpmask_nb.data.turns import as_turns
from dpmask_nb.errors import InputError

# In the order of the benchmark's label numbers.
TEACHER_MOVES = [
    "no move",
    "keeping everyone together",
    "getting students to relate",
    "restating",
    "revoicing",
    "pressing for accuracy",
    "pressing for reasoning",
]
STUDENT_MOVES = [
    "no move",
    "relating to another student",
    "asking for more information",
    "making a claim",
    "providing evidence",
]


def splits(corpus):
    return corpus.train, corpus.val, corpus.test


def coded(turns):
    return turns.dropna(subset="label").reset_index(drop=True)


def assert_well_formed(corpus):
    names = [name for turns in splits(corpus) for name in turns["dialogue"].unique()]
    assert len(names) == len(set(names))
    for turns in splits(corpus):
        assert isinstance(turns.index, pd.RangeIndex) and turns.index[0] == 0
        assert turns.equals(as_turns(turns))
        assert (turns["dialogue"] != turns["dialogue"].shift()).sum() == turns["dialogue"].nunique()


@pytest.fixture(scope="module")
def oasis(corpora):
    return load_corpus("oasis")


@pytest.fixture(scope="module")
def load_talkmoves(corpora):
    """Reads the 567 workbooks once, for every form of the corpus."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(talkmoves, "_read_lessons", cache(talkmoves._read_lessons))
        yield partial(load_corpus, "talkmoves")


@pytest.fixture(scope="module")
def teacher(load_talkmoves):
    return load_talkmoves()


@pytest.fixture(scope="module")
def transcribed(load_talkmoves):
    return load_talkmoves(labels="student", clean=False)


@pytest.fixture(scope="module")
def student(load_talkmoves):
    return load_talkmoves(0.05, labels="student")


@pytest.mark.parametrize(
    ("name", "labels", "kinds", "dialogues", "rows"),
    [
        ("swda", None, 41, [1115, 21, 19], [192_390, 3272, 4078]),
        ("mrda", None, 5, [51, 11, 11], [75_067, 15_383, 15_064]),
        ("mrda", "general", 12, [51, 11, 11], [75_067, 15_383, 15_064]),
        ("mrda", "full", 52, [51, 11, 11], [75_067, 15_383, 15_064]),
        ("oasis", None, 42, [508, 64, 64], [12_076, 1513, 1478]),
    ],
)
@pytest.mark.slow
def test_published_counts(corpora, name, labels, kinds, dialogues, rows):
    corpus = load_corpus(name, labels=labels)
    assert [turns["dialogue"].nunique() for turns in splits(corpus)] == dialogues
    assert [turns["label"].count() for turns in splits(corpus)] == [len(turns) for turns in splits(corpus)] == rows
    assert pd.concat(splits(corpus))["label"].nunique() == kinds
    assert_well_formed(corpus)


def test_oasis_rows_rebuild_their_files(corpora, oasis):
    for split, turns in zip(("train", "val", "test"), splits(oasis), strict=True):
        lines = turns["speaker"] + "|" + turns["text"] + "|" + turns["label"]
        for dialogue, ours in lines.groupby(turns["dialogue"]):
            same = list(ours) == (corpora / "oasis" / split / f"{dialogue}.txt").read_text().splitlines()
            assert same, dialogue


def test_five_per_cent_of_oasis_is_its_first_rows(oasis):
    small = load_corpus("oasis", 0.05)
    assert small.train.equals(oasis.train[:604]) and small.val.equals(oasis.val[:76]) and small.test.equals(oasis.test)


def test_keep_uncoded_keeps_only_the_training_rows(oasis):
    small = load_corpus("oasis", 0.05, keep_uncoded=True)
    assert small.train.drop(columns="label").equals(oasis.train.drop(columns="label"))
    assert coded(small.train).equals(oasis.train[:604])
    assert small.val.equals(oasis.val[:76]) and small.test.equals(oasis.test)


def test_a_seed_draws_nested_samples_of_whole_dialogues(oasis):
    whole, small, other = (load_corpus("oasis", share, seed=seed) for share, seed in [(1, 0), (0.05, 0), (0.05, 1)])
    assert whole.train.sort_values("dialogue", kind="stable", ignore_index=True).equals(oasis.train)
    assert small.train.equals(whole.train[:604]) and small.val.equals(whole.val[:76])
    for split in ("train", "val"):
        assert len({getattr(corpus, split)["dialogue"][0] for corpus in (oasis, small, other)}) == 3
    assert small.test.equals(oasis.test)
    assert_well_formed(small)


def test_the_shuffle_never_changes():
    assert shuffled(["mon", "tue", "wed", "thu", "fri"], 0) == ["fri", "thu", "tue", "wed", "mon"]


@given(st.lists(st.booleans(), min_size=1, max_size=30).filter(any), st.floats(0.001, 1))
def test_a_share_counts_coded_rows_and_keeps_the_context_before_the_cut(codable, fraction):
    turns = as_turns(pd.DataFrame({"text": "so", "label": ["x" if c else None for c in codable], "codable": codable}))
    share, padded = _first_share(turns, fraction), _first_share(turns, fraction, keep_uncoded=True)
    count = share["label"].count()
    assert share.equals(turns[: len(share)])
    assert count >= 1 and abs(count - max(1, fraction * sum(codable))) <= 0.5
    assert len(share) == len(turns) if count == sum(codable) else codable[len(share) - 1]
    assert padded[: len(share)].equals(share) and padded["label"].count() == count
    assert padded["codable"].tolist() == codable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "switchboard"}, "Unknown corpus.*swda, mrda, oasis, talkmoves"),
        ({"name": ["oasis"]}, "Unknown corpus"),
        *[({"fraction": bad}, "fraction must be") for bad in (0, -0.1, 5, "5%", None, True, float("nan"))],
        *[({"seed": bad}, "seed must be") for bad in (0.5, "one", True)],
        ({"labels": "full"}, "Unknown oasis labels"),
        ({"name": "talkmoves", "labels": "students"}, "Did you mean 'student'"),
        ({"name": "talkmoves", "clean": "False"}, "clean must be True or False"),
        ({"keep_uncoded": "no"}, "keep_uncoded must be True or False"),
        ({"clean": False}, "Only talkmoves"),
        ({"fractoin": 0.1}, "Did you mean 'fraction'"),
        ({}, "DPMASK_DATA is .* has no oasis"),
    ],
)
def test_bad_arguments_are_refused_before_the_corpus_is_looked_for(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("DPMASK_DATA", str(tmp_path))
    with pytest.raises(InputError, match=message):
        load_corpus(**{"name": "oasis", **arguments})


@pytest.fixture
def own_swda(tmp_path, monkeypatch):
    monkeypatch.setenv("DPMASK_DATA", str(tmp_path))
    for split in ("train", "val", "test"):
        (tmp_path / "swda" / split).mkdir(parents=True)
        (tmp_path / "swda" / split / f"{split}.txt").write_bytes(b'A|"Hi|fo_o_"_by\nB|NA|None\n')
    return tmp_path / "swda"


def test_quotes_and_windows_line_ends_change_nothing(own_swda):
    (own_swda / "val/val.txt").write_bytes(b'\xef\xbb\xbfA|"Hi|fo_o_"_by\r\nB|NA|None\r\n')
    for turns in splits(load_corpus("swda")):
        assert turns.drop(columns="dialogue").to_numpy().tolist() == [["A", '"Hi', 'fo_o_"_by'], ["B", "NA", "None"]]


@pytest.mark.parametrize("content", [b"A|no label\n", b"A|one|too|many\n", b"A|caf\xe9|sd\n"])
def test_a_damaged_dialogue_is_named(own_swda, content):
    (own_swda / "val/val.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"val\.txt as lines of speaker\|text\|"):
        load_corpus("swda")


def test_a_missing_dialogue_is_named(own_swda):
    shutil.move(own_swda, own_swda.with_name("oasis"))
    with pytest.raises(InputError, match=r"075812009\.txt"):
        load_corpus("oasis")


def test_a_missing_lesson_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DPMASK_DATA", str(tmp_path))
    for subset in ("Subset 1", "Subset 2"):
        (tmp_path / "talkmoves" / subset).mkdir(parents=True)
        with xlsxwriter.Workbook(tmp_path / "talkmoves" / subset / f"{subset}.xlsx") as book:
            page = book.add_worksheet()
            page.write_row("A1", ["Speaker", "Sentence", "Teacher Tag", "Student Tag"])
            page.write_row("A2", ["T", "Pencils down", "1 - None", ""])
    with pytest.raises(InputError, match="lacks the lesson"):
        load_corpus("talkmoves")


@pytest.mark.slow
def test_talkmoves_counts(teacher, transcribed):
    for corpus, moves in [(teacher, TEACHER_MOVES), (transcribed, STUDENT_MOVES)]:
        assert [turns["dialogue"].nunique() for turns in splits(corpus)] == [454, 50, 63]
        for turns in splits(corpus):
            assert set(turns["label"].dropna()) == set(moves)
            assert (turns["codable"] == turns["label"].notna()).all()
        assert_well_formed(corpus)
    assert [turns["label"].count() for turns in splits(teacher)] == [137_645, 13_715, 23_250]
    assert not any(turns["text"].str.contains("[^A-Za-z0-9 ]").any() for turns in splits(teacher))
    assert transcribed.test["text"].str.endswith("?").sum() > 1000


@pytest.mark.slow
def test_teacher_rows_match_the_benchmark(corpora, teacher):
    theirs = pd.read_csv(corpora / "talkmoves/test_teacher.tsv", sep="\t", dtype={"text_b": str}, keep_default_na=False)
    ours = coded(teacher.test)
    assert (ours["label"].map(TEACHER_MOVES.index) != theirs["labels"]).sum() == 0
    differs = ours["text"].str.split() != theirs["text_b"].str.split()
    assert differs.sum() == 42  # the sentences that Excel stored as numbers, which the benchmark lost
    assert theirs["text_b"][differs].isin(["", "nan"]).all() and ours["text"][differs].str.isdigit().all()


@pytest.mark.slow
def test_both_roles_match_the_publishers_cleaned_lessons(corpora, teacher, student):
    theirs = pd.read_excel(corpora / "talkmoves/test_data_63.xlsx", engine="calamine", dtype=str, keep_default_na=False)
    has_move = teacher.test["codable"] | student.test["codable"]
    assert (~has_move).sum() == 1  # a teacher's row tagged 7, which we keep as context
    ours = student.test[has_move].reset_index(drop=True)
    assert (ours["dialogue"] + ".xlsx" != theirs["Transcript"]).sum() == 0
    numbers = ours["label"].map({move: str(i) for i, move in enumerate(STUDENT_MOVES)}).fillna("nan")
    assert (numbers != theirs["StudentTag"]).sum() == 0
    differs = ours["text"].str.split() != theirs["Sentence"].str.split()
    assert differs.sum() == 199 and (theirs["Sentence"][differs] == "nan").all()


@pytest.mark.slow
def test_five_per_cent_of_talkmoves_draws_on_both_subsets(student):
    recent = student.train["dialogue"].drop_duplicates().str.startswith("TalkBack")
    assert 0.3 < recent.mean() < 0.9


@pytest.mark.slow
def test_validation_lessons_follow_their_rule_and_no_split_leaks(teacher, transcribed):
    holders = defaultdict(set)
    for turns in splits(transcribed):
        for lesson, text in zip(turns["dialogue"].tolist(), turns["text"].tolist(), strict=True):
            words = re.findall("[a-z0-9]+", re.sub(r"[(\[].*?[)\]]|['’]", "", text).lower())
            if len(words) >= 10:
                holders[tuple(words)].add(lesson)
    shared = Counter(pair for lessons in holders.values() for pair in combinations(sorted(lessons), 2))
    overlaps = [pair for pair, count in shared.items() if count >= 3]
    train, val, test = (list(turns["dialogue"].unique()) for turns in splits(teacher))
    assert all((a in test) == (b in test) for a, b in overlaps)
    overlapping = {lesson for pair in overlaps for lesson in pair} - set(test)
    order = sorted(train + val, key=lambda name: hashlib.sha256(f"talkmoves:{name}".encode()).hexdigest())
    assert len(overlapping) == 42 and val == [name for name in order if name not in overlapping][:50]
    assert train == [name for name in order if name not in val]


@pytest.mark.slow
def test_mrda_as_transcribed_has_chen_et_als_sizes_and_the_editions_rows(corpora):
    if not (corpora / "mrda_archive").is_dir():
        pytest.skip("needs mrda_archive in DPMASK_DATA")
    archive, edition = load_corpus("mrda_archive"), load_corpus("mrda")
    for split, thousands in ("train", 76), ("val", 15), ("test", 15):  # their Table 4
        ours, theirs = getattr(archive, split), getattr(edition, split)
        assert round(len(ours), -3) == 1000 * thousands
        questions = [
            turns.query("label == 'Q'")[["dialogue", "speaker"]].to_numpy().tolist() for turns in (ours, theirs)
        ]
        assert questions[0] == questions[1]


@pytest.mark.slow
def test_swda_as_released_has_its_manuals_counts_and_the_editions_acts(corpora):
    if not (corpora / "swda_archive").is_dir():
        pytest.skip("needs swda_archive in DPMASK_DATA")
    archive, edition = load_corpus("swda_archive"), load_corpus("swda")
    assert [turns["dialogue"].nunique() for turns in splits(archive)] == [1003, 112, 19]  # Chen et al.'s Table 4
    counts = Counter([*archive.train["label"], *archive.val["label"]])
    in_manual = {"sd": 72_824, "b": 37_096, "sv": 25_197, "aa": 10_820, "ba": 4_633, "qy": 4_624, "x": 3_548}
    assert {act: counts[act] for act in in_manual} == pytest.approx(in_manual, rel=0.01)
    assert counts.total() == pytest.approx(197_489, rel=0.001)
    assert set(counts) == {*edition.train["label"], "x"}
    opinions = [turns.query("label == 'sv'")[["dialogue", "speaker"]] for turns in (archive.test, edition.test)]
    assert opinions[0].to_numpy().tolist() == opinions[1].to_numpy().tolist()
