"""The corpora for scoring and pretraining. Failures on the real ones report counts, never their text."""

import hashlib
import json
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpmask_nb.corpora.downloads import checksum
from dpmask_nb.corpora.load import BENCHMARK, CORPORA, PRETRAINING, load_corpus
from dpmask_nb.corpora.splitting import assign_splits, in_drawn_order
from dpmask_nb.data.turns import as_turns
from dpmask_nb.errors import InputError

NAMES = BENCHMARK + PRETRAINING
SPLITS = ("train", "val", "test")
# From a conversion of the same commits that shares no code with the loaders.
EXPECTED = json.loads(Path(__file__).with_name("scheme_counts.json").read_bytes())
OUTSIDERS = {"annomi_fine": "client", "mathdial": "student", "esconv": "seeker"}


def joined(corpus):
    return pd.concat([getattr(corpus, split).assign(split=split) for split in SPLITS], ignore_index=True)


def assert_well_formed(corpus):
    for split in SPLITS:
        turns = getattr(corpus, split)
        assert turns.index.equals(pd.RangeIndex(len(turns))) and turns.equals(as_turns(turns))
    turns = joined(corpus)
    assert (turns["dialogue"] != turns["dialogue"].shift()).sum() == turns["dialogue"].nunique()
    assert turns.groupby("dialogue")["split"].nunique().max() == 1
    assert (turns["codable"] == (turns["speaker"] != OUTSIDERS.get(corpus.name))).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_real_corpus_has_the_expected_rows(corpora, name):
    source = CORPORA[name]
    if not (corpora / source.name).is_dir():
        pytest.skip(f"needs {source.name} in DPMASK_DATA")
    assert checksum(source) == source.digest
    corpus = load_corpus(name)
    turns = joined(corpus)
    rows = turns[["dialogue", "speaker", "text", "label"]].fillna("").to_numpy().tolist()
    assert {
        "rows": len(turns),
        "dialogues": turns["dialogue"].nunique(),
        "coded": turns.groupby("split")["label"].count().to_dict(),
        "codes": Counter(code for label in turns["label"].dropna() for code in label.split("; ")),
        "sha256": hashlib.sha256(json.dumps(rows).encode()).hexdigest(),
    } == EXPECTED[name]
    assert_well_formed(corpus)


# Invented files in each publisher's layout: their contents by name, and the rows that they should give.


def table(header, *rows, separator=","):
    return "".join(separator.join(row.split("|")) + "\n" for row in (header, *rows))


def sheet(header, *rows):
    cells = [[int(cell) if cell.isdigit() else cell or None for cell in row.split("|")] for row in rows]
    return pd.DataFrame(cells, columns=header.split("|"), dtype=object)


def xml(*elements):
    return f'<nite:root xmlns:nite="http://nite.sourceforge.net/">{"".join(elements)}</nite:root>'


def segment(code, first, last=None):
    pointer = f'<nite:pointer href="types.xml#id({code})"/>' if code else ""
    span = f"id({first})..id({last})" if last else f"id({first})"
    return f'<segment>{pointer}<nite:child href="words.xml#{span}"/></segment>'


def remark(user, text, rebuttal, coordination):
    return {"username": user, "text": text, "rebuttal_labels": rebuttal, "coordination_labels": coordination}


def bargain(number, texts, annotations):
    messages = [{"id": f"mturk_agent_{i % 2 + 1}", "text": text} for i, text in enumerate(texts)]
    return [{"dialogue_id": number, "chat_logs": messages, "annotations": annotations}]


ANNOMI = {
    "AnnoMI-simple.csv": table(
        "transcript_id|interlocutor|utterance_text|main_therapist_behaviour|client_talk_type",
        "0|therapist|Try  tea?|therapist_input|n/a",
        "0|client|NA|n/a|sustain",
        "0|therapist|Hm|other|n/a",
    ),
    "AnnoMI-full.csv": table(
        "transcript_id|utterance_id|interlocutor|utterance_text|therapist_input_exists|therapist_input_subtype"
        "|reflection_exists|reflection_subtype|question_exists|question_subtype",
        "0|0|therapist|Try  tea?|True|advice|True|simple|True|closed",
        "0|1|client|NA|n/a|n/a|n/a|n/a|n/a|n/a",
        "0|2|therapist|Hm|False|n/a|False|n/a|False|n/a",
        "0|0|therapist|Try  tea?|True|options|False|n/a|True|closed",
    ),
}
AMI = {
    "ES2004a.A.words.xml": xml(
        '<w nite:id="a0" starttime="9.5">It&#39;s</w><gap nite:id="a1"/><w nite:id="a2" starttime="9.9">red</w>',
        '<w nite:id="a3" starttime="10" punc="true">.</w><w nite:id="a4" starttime="12">So</w>',
    ),
    "ES2004a.B.words.xml": xml('<vocalsound nite:id="b0" starttime="1"/><w nite:id="b1" starttime="10.1">Mm</w>'),
    "ES2004a.A.dialog-act.xml": xml(segment("ami_da_4", "a0", "a3"), segment(None, "a4")),
    "ES2004a.B.dialog-act.xml": xml(segment("ami_da_16", "b0"), segment("ami_da_1", "b0", "b1")),
    "ES2004a.A.argumentstructs.xml": xml(segment("ae_2", "a0", "a4")),
}
INDICATORS = [
    *(f"CONST_SharesU_{name}" for name in ("Situation", "CorrectSolutions", "IncorrectSolutions")),
    *(f"CONST_EstablishesCG_{name}" for name in ("Confirms", "Interrupts")),
    *(f"NEG_Responds_{name}" for name in ("Reasons", "QuestionsOthers", "Responds")),
    *(f"NEG_MonitorsE_{name}" for name in ("Results", "Strategizes", "Save", "GivingUp")),
    *(f"MAINTAIN_Initiative_{name}" for name in ("Suggestions", "Compliments", "Criticizes")),
    *(f"MAINTAIN_FulfillsR_{name}" for name in ("Support", "Apologizes", "InitiatesOffTopic", "JoinsOffTopic")),
]
DIHANA = "Speaker|Utterance|Dialogue_Act|Dialogue_ID"
VERBMOBIL = "Utterance|Dialogue_Act|Speaker|Dialogue_ID"
CPED = "Dialogue_ID|Speaker|DA|Utterance"
MULTIDOGO = "conversationId|turnNumber|utterance|intent"
COUNSELLING = "Speaker|Utterance|Social Exchange|Task-Focused"


def windows(*words):
    return table(VERBMOBIL, *(f"{letter}|GIVE_REASON|A|{i}" for i, word in enumerate(words) for letter in word))


def multidogo(tags, label):
    files = {
        "train.tsv": table(MULTIDOGO, f"c|10|both please|{tags}", "c|2|nan|contentonly", separator="\t"),
        "dev.tsv": table(MULTIDOGO, "b|0||contentonly", "b|2|hello|openinggreeting", separator="\t"),
        "test.tsv": table(MULTIDOGO, "a|0|cheers|thankyou", separator="\t"),
    }
    rows = ["a|customer|cheers|thank you", "b|customer|hello|opening greeting", "c|customer|nan|content only"]
    return files, [*rows, f"c|customer|both please|{label}"]


INVENTED = {
    "annomi": (
        ANNOMI,
        ["0|therapist|Try tea?|therapist input", "0|client|NA|sustain talk", "0|therapist|Hm|other therapist talk"],
    ),
    "annomi_fine": (ANNOMI, ["0|therapist|Try tea?|closed question; advice", "0|client|NA|", "0|therapist|Hm|other"]),
    "mathdial": (
        {
            "test.jsonl": '{"qid": 5, "conversation": "Teacher: (focus)(2+3)|EOM|Bo: 5:00|EOM|Teacher: (generic)"}\n'
            '{"qid": 5, "conversation": "Teacher: (telling) It is 5"}\n'
        },
        ["5_0|teacher|(2+3)|focus", "5_0|student|5:00|", "5_1|teacher|It is 5|telling"],
    ),
    "esconv": (
        {
            "devWithStrategy_short.tsv": "1.0 0 0 [sighs]  EOS 1.0 1 1 [Questions] Why [so]?\n"
            "0.0 1 1 [Questions] Why [so]? EOS 1.0 1 2 [Self-disclosure] Me too\n",
            "testWithStrategy_short.tsv": "1.0 0 0 Hi EOS 1.0 1 1 [Other] Hey\n",
        },
        [
            *("d0|seeker|[sighs]|", "d0|supporter|Why [so]?|questions", "d0|supporter|Me too|self disclosure"),
            *("d1|seeker|Hi|", "d1|supporter|Hey|other"),
        ],
    ),
    "weights_task": (
        {
            "OOCPS_aied.csv": table(
                "Group_x|Start_x|Participant|Transcript|" + "|".join(f"CPS_{name}" for name in INDICATORS),
                "Group_01|9.5|4|Begin|" + "|".join("0000000000000000000"),
                "Group_01|10.5|1|Wait it tips|" + "|".join("0000100010000000000"),
            )
        },
        ["Group_01|P4|Begin|none", "Group_01|P1|Wait it tips|interrupts; talks about results"],
    ),
    "wikitactics": (
        {
            "wikitactics.json": [
                {
                    "conv_id": "1.2",
                    "utterances": [
                        remark("Ann", "No.\n\nCut it.", ["DH4: Stating your stance"], ["Coordinating edits"]),
                        remark("Bo", "Pah", ["DH-1: Bailing out"], ["Other", "Other: Quote"]),
                    ],
                }
            ]
        },
        ["1.2|Ann|No. Cut it.|stating stance; coordinating edits", "1.2|Bo|Pah|bailing out; other"],
    ),
    "dihana": (
        {
            "train.csv": table(DIHANA, "M|Buenos días|Apertura|1"),
            "dev.csv": table(DIHANA, "U|Otro tren|Nueva_consulta|1"),
            "test.csv": table(DIHANA, "U|Adiós|Cierre|1"),
        },
        ["test1|user|Adiós|closing", "train1|system|Buenos días|opening", "val1|user|Otro tren|new query"],
    ),
    "verbmobil": (
        {"train.csv": windows("abcde", "bcdef", "ghijk"), "dev.csv": windows("hijkl"), "test.csv": windows("vwxyz")},
        [
            f"{dialogue}|A|{letter}|give reason"
            for dialogue, letters in {"test4": "vwxyz", "train1": "abcdef", "train2": "ghijk", "val3": "hijkl"}.items()
            for letter in letters
        ],
    ),
    "cped": (
        {
            "valid_split.csv": table(CPED, "01_000|甲|statement-non-opinion|下雨了"),
            "test_split.csv": table(CPED, "02_000|乙|thanking|谢谢你的伞"),
        },
        ["01_000|甲|下雨了|statement non opinion", "02_000|乙|谢谢你的伞|thanking"],
    ),
    "ami": (AMI, ["ES2004a|A|It's red.|inform", "ES2004a|B|Mm|backchannel", "ES2004a|A|So|"]),
    "ami_argument": (AMI, ["ES2004a|A|It's red. So|weak statement"]),
    "persuasion": (
        {
            "300_dialog.xlsx": sheet(
                "B2|B4|Unit|er_label_1|ee_label_1|er_label_2",
                "x|0|A dime, friend?|foot-in-the-door||greeting",
                "x|1|2||provide-donation-amount|",
            )
        },
        ["x|persuader|A dime, friend?|foot in the door", "x|persuadee|2|provide donation amount"],
    ),
    "face_acts": (
        {
            "Persuasion Face Act Prediction.xlsx": sheet(
                "conversation_id|speaker|utterance|predicted_face|true_face",
                "7|0|Give!|other|hneg-",
                "7|1|None|spos+|other",
            )
        },
        ["7|persuader|Give!|attack hearer negative face", "7|persuadee|None|other"],
    ),
    "delidata": (
        {
            "ab-12": table(
                "group_id|message_type|origin|original_text|annotation_type|annotation_target",
                "ab-12|SUBMIT|Owl|3,K||",
                "ab-12|MESSAGE|Owl|Why K?|Probing|Reasoning",
                "ab-12|MESSAGE|Elk|'It''s fine'|Non-probing-deliberation|Agree",
                "ab-12|MESSAGE|Elk|ha|None|0",
                separator="\t",
            ),
            "__init__.py": "",
        },
        ["ab-12|Owl|Why K?|probing reasoning", "ab-12|Elk|It's fine|agree", "ab-12|Elk|ha|none"],
    ),
    "casino": (
        {
            "casino_train.json": bargain(1, ["Oh", "You have a stove", "Walk-Away"], [["You have a stove", "uv-part"]]),
            "casino_valid.json": bargain(2, ["Nobody coded this"], []),
            "casino_test.json": bargain(3, ["Hi, I am cold"], [["Hi, I am cold", "small-talk,self-need"]]),
        },
        [
            "1|agent_1|Oh|",
            "1|agent_2|You have a stove|undervalue partner",
            "3|agent_1|Hi, I am cold|small talk; self need",
        ],
    ),
    "cima": (
        {
            "dataset.json": {
                "prepDataset": {
                    "4": {
                        "img": "hat.png",
                        "past_convo": ["Say hat", "Capo?"],
                        "studentActions": ["True", "True", "False", "False"],
                        "tutorResponses": ["No", "Sure?"],
                        "tutorActions": [[False, False, True, False, False], [True, False, False, False, False]],
                    }
                }
            }
        },
        [
            *("4_0|tutor|Say hat|", "4_0|student|Capo?|guess; student question", "4_0|tutor|No|correction"),
            *("4_1|tutor|Say hat|", "4_1|student|Capo?|", "4_1|tutor|Sure?|tutor question"),
        ],
    ),
    "multidogo_airline": multidogo("getseatinfo<div>bookflight", "get seat info; book flight"),
    "multidogo_finance": multidogo("replacecard<div>orderchecks", "replace card; order checks"),
    "activity_counselling": (
        {
            "walk1.xlsx": sheet(
                COUNSELLING, "1|Good, how far?|Approve/Encourage|Ask-PerInfo", "2|Um|None|", "|||", "| ||"
            ),
            "walk2.xlsx": sheet(COUNSELLING, "1|Hello|Greeting|", "|Whose line?||Orient"),
        },
        ["walk1|counsellor|Good, how far?|approve or encourage; ask personal information", "walk1|client|Um|none"],
    ),
}


@pytest.fixture
def invent(tmp_path, monkeypatch):
    """Writes a corpus's invented files into an empty DPMASK_DATA, and gives their folder."""
    monkeypatch.setenv("DPMASK_DATA", str(tmp_path))

    def write(name, files=None, encoding="utf-8", newline="\n"):
        folder = tmp_path / CORPORA[name].name / "data"
        folder.mkdir(parents=True)
        for file, content in (files or INVENTED[name][0]).items():
            if isinstance(content, pd.DataFrame):
                content.to_excel(folder / file, index=False)
            else:
                text = content if isinstance(content, str) else json.dumps(content)
                (folder / file).write_text(text, encoding=encoding, newline=newline)
        return folder

    return write


@pytest.mark.parametrize("saved_as", [("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("name", NAMES)
def test_invented_files_give_their_rows(invent, name, saved_as):
    invent(name, None, *saved_as)
    corpus = load_corpus(name)
    turns = joined(corpus).sort_values("dialogue", kind="stable").fillna("")
    assert ["|".join(row) for row in turns[["dialogue", "speaker", "text", "label"]].to_numpy()] == INVENTED[name][1]
    assert_well_formed(corpus)


@pytest.mark.parametrize(
    ("name", "dialogues"),
    [
        ("dihana", [["train1"], ["val1"], ["test1"]]),
        ("multidogo_airline", [["c"], ["b"], ["a"]]),
        ("ami", [[], [], ["ES2004a"]]),
        ("mathdial", [[], [], ["5_0", "5_1"]]),
        ("cima", [[], [], ["4_0", "4_1"]]),
    ],
)
def test_published_splits_and_shared_exercises_are_kept(invent, name, dialogues):
    invent(name)
    corpus = load_corpus(name)
    assert [list(getattr(corpus, split)["dialogue"].unique()) for split in SPLITS] == dialogues


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>\n<p>\xff</p>", b'{"other": "layout"}\n{}\n'])
@pytest.mark.parametrize("name", NAMES)
def test_damaged_files_are_refused(invent, name, content):
    for path in invent(name).iterdir():
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"Cannot read .*{CORPORA[name].name}.*Restore the published"):
        load_corpus(name)


def test_an_unknown_tag_is_named(invent):
    invent("dihana", INVENTED["dihana"][0] | {"dev.csv": table(DIHANA, "U|Hola|Saludo|1")})
    with pytest.raises(InputError, match="'Saludo' is missing or unknown"):
        load_corpus("dihana")


@pytest.mark.parametrize("name", NAMES)
def test_an_absent_corpus_is_named_and_keeps_its_checksum(invent, name):
    with pytest.raises(InputError, match=f"has no {CORPORA[name].name}/data/"):
        load_corpus(name)
    assert re.fullmatch("[0-9a-f]{64}", checksum(CORPORA[name]))


def test_a_corpus_has_the_codebook_of_its_scheme_if_there_is_one(invent, tmp_path, monkeypatch):
    invent("annomi")
    for split in SPLITS:
        (tmp_path / "mrda" / split).mkdir(parents=True)
        (tmp_path / "mrda" / split / f"{split}.txt").write_text("me01|so|S|s|s\n")
    codebooks = tmp_path / "codebooks"
    codebooks.mkdir()
    for stem in ("annomi_fine", "mrda-basic"):
        (codebooks / f"{stem}.csv").touch()
    monkeypatch.setattr("dpmask_nb.corpora.load.files", lambda package: tmp_path)
    assert load_corpus("annomi_fine").codebook == codebooks / "annomi_fine.csv"
    assert load_corpus("mrda").codebook == codebooks / "mrda-basic.csv"
    assert load_corpus("annomi").codebook is None and load_corpus("mrda", labels="full").codebook is None


def test_the_drawn_order_never_changes():
    assert in_drawn_order("abcdefghij") == list("hibfdecajg")


@given(st.lists(st.integers(1, 900), min_size=1, max_size=30))
def test_each_held_out_set_takes_just_enough_groups(counts):
    sizes = pd.Series(counts, index=[f"g{i}" for i in range(len(counts))])
    splits = assign_splits(sizes)
    assert splits == assign_splits(sizes[::-1]) and splits.keys() == set(sizes.index)
    total = sum(counts)
    test, val, train = ([sizes[g] for g in splits if splits[g] == split] for split in ("test", "val", "train"))
    enough = 0.4 * total if total < 2500 else max(1000, 0.15 * total)
    assert sum(test[:-1]) < enough <= sum(test)
    assert sum(val[:-1]) < 0.1 * total and (sum(val) >= 0.1 * total or not train)


def test_the_guide_gives_each_corpus_its_credit_licence_and_size():
    guide = (Path(__file__).parents[2] / "nbs/guides/corpora.qmd").read_text("utf-8").splitlines()
    for name, source in CORPORA.items():
        rows = " ".join(line for line in guide if line.startswith("|") and f"`{name}`" in line.split("|")[1])
        assert source.credit in rows and source.licence in rows, name
        if name in EXPECTED:
            sizes = [*(EXPECTED[name]["coded"][split] for split in SPLITS), len(EXPECTED[name]["codes"])]
            assert " | ".join(f"{size:,}" for size in sizes) in rows, name


def test_the_weights_tasks_facets_are_those_of_its_headers(invent):
    invent("weights_task")
    corpus = load_corpus("weights_task", labels="facets")
    assert joined(corpus)["label"].tolist() == ["none", "constructing shared knowledge; negotiating"]
    assert corpus.codebook is None
