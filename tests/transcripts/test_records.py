"""Captions, JSON, CHAT, ELAN and TextGrid, as their tools write them. All names and wording are made up."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio.textgrid import IntervalTier, PointTier, Textgrid
from pympi import Eaf

from dpmask_nb.errors import InputError
from dpmask_nb.reading.read import read_turns
from dpmask_nb.transcripts.json_layouts import JSON_LAYOUTS
from dpmask_nb.transcripts.json_reading import layout_of
from dpmask_nb.transcripts.readers import NotATranscript, read_transcript

INPUTS = Path(__file__).parents[1] / "inputs" / "reading"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
SUFFIXES = (".vtt", ".srt", ".json", ".jsonl", ".cha", ".eaf", ".TextGrid")
TEXTS = ["Which jar cooled first?", "The foil one.", "Well, why is that?", "It lets heat out."]
NAMES = ["Ruth", "Ana"] * 2
TALK = list(zip(NAMES, TEXTS, strict=True))


def columns(name, content, **options):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    [[header, *rows]] = read_transcript(content, Path(name), **options).tables
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def said(name, content, **options):
    table = columns(name, content, **options)
    return list(zip(table.get("speaker", [""] * len(table["text"])), table["text"], strict=True))


def turns_of(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return read_turns(tmp_path / name, **options)


def lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(SUFFIXES)])
def test_inputs_give_their_columns(name):
    turns = read_turns(INPUTS / name, **EXPECTED[name]["options"])
    assert {column: list(turns[column]) for column in EXPECTED[name]["expected"]} == EXPECTED[name]["expected"]


# Captions


def vtt(*cues, ids=None):
    blocks = [f"00:{n:02}.000 --> 00:{n + 1:02}.000\n{cue}" for n, cue in enumerate(cues)]
    if ids:
        blocks = [f"{cue_id}\n{block}" for cue_id, block in zip(ids, blocks, strict=True)]
    return "\n\n".join(["WEBVTT", *blocks])


@pytest.mark.parametrize(
    "mark",
    [
        "<v {0}>{1}",
        "<v {0}>{0}: {1}</v>",
        "{0}: {1}",
        "<b>{0}:</b> {1}",
        ">> {0}: {1}",
        "&gt;&gt; {0}: {1}",
        "{0} - {1}",
        "{0}|{1}",
        "[{0}]: {1}",
        "[{0}] {1}",
        "- [{0}] {1}",
        "({0}) {1}",
        "({0})\n{1}",
        "[{0}]\n{1}",
        "{0}\n{1}",
        "{0}:\n{1}",
    ],
)
@pytest.mark.parametrize("names", [NAMES, ["SPEAKER_00", "SPEAKER_01"] * 2, ["speaker 0", "speaker 1"] * 2])
def test_each_mark_of_a_speaker(mark, names):
    talk = list(zip(names, TEXTS, strict=True))
    assert said("a.vtt", vtt(*(mark.format(*turn) for turn in talk))) == talk


@pytest.mark.parametrize("cue_id", ['{n} "{name}" (12{n})', '{n} "{name}"', "{name}", "{n} {name}", "{n}\n{name}"])
@pytest.mark.parametrize("gap", ["\n\n", "\n\n\n"])
def test_speakers_above_the_times(cue_id, gap):
    ids = [cue_id.format(n=n, name=name) for n, name in enumerate(NAMES, start=1)]
    assert said("a.vtt", vtt(*TEXTS, ids=ids).replace("\n\n", gap)) == TALK


@pytest.mark.parametrize("ids", [["Intro", "Slide 1", "Slide 2", "End"], list("1122"), ["A1F/8-0"] * 4, list("QRST")])
def test_other_ids_are_not_speakers(ids):
    assert "speaker" not in columns("a.vtt", vtt(*TEXTS, ids=ids))


@pytest.mark.parametrize(
    "text",
    [
        "10:30 is lunch.",
        "00:01:05.250 was the record.",
        "00:01:05.250",
        "10:30 -> 11:00",
        "9:15 -> break",
        "NOTE this.",
    ],
)
@pytest.mark.parametrize("above", ["", "So,\n"])
def test_a_cue_may_begin_with_a_time(text, above):
    expected = ["When?", above.replace("\n", " ") + text, "Good."]
    assert columns("a.vtt", vtt("When?", above + text, "Good."))["text"] == expected


def test_a_note_may_hold_a_time():
    text = vtt("When?", "Now.").replace("When?", "When?\n\nNOTE\n00:01:05.250 is unclear")
    assert columns("a.vtt", text)["text"] == ["When?", "Now."]


def test_a_time_below_zero_keeps_its_place():
    text = vtt(*TEXTS).replace("00:02.000 -->", "00:-02.-410 -->")
    table = columns("a.vtt", text)
    assert table["text"] == TEXTS and table["start"][2] == ""


@pytest.mark.parametrize(
    "cues",
    [
        ["[Music] Welcome.", "[Music] Look.", "[Applause] Thanks."],
        ["[Musique]", "[Rires] Bonjour.", "[Rires]", "[Rires] Merci."],
        ["(Shrugs) No.", "(Shrugs) Never."],
        ["(Sighs) No.", "(Sighs) Never."],
        ["(A) is wrong.", "So is the next.", "Try again.", "Look.", "(B) is right."],
    ],
)
def test_sounds_and_asides_are_not_speakers(cues):
    assert said("a.vtt", vtt(*cues)) == [("", cue) for cue in cues]


def test_a_name_given_only_when_the_speaker_changes():
    cues = ["[speaker 0]\nWhich jar", "cooled first?", "[speaker 1]\nThe foil one."]
    assert said("a.srt", vtt(*cues), join=True) == [("speaker 0", TEXTS[0]), ("speaker 1", TEXTS[1])]


def test_roles_in_brackets_need_no_habit():
    cues = ["[Teacher] Why?", "Go on.", "And?", "Anyone?", "[Student 1] So."]
    assert columns("a.vtt", vtt(*cues))["speaker"] == ["Teacher"] * 4 + ["Student 1"]


def test_one_speaker_in_every_bracket():
    assert said("a.srt", vtt(*(f"(Ruth Okafor)\n{text}" for text in TEXTS))) == [("Ruth Okafor", t) for t in TEXTS]


def test_a_pattern_of_ones_own():
    text = vtt(*(f"{who} says {text}" for who, text in TALK), "Yes.")
    assert said("a.vtt", text, layout=r"(?P<speaker>\w+) says (?P<text>.*)") == [*TALK, ("Ana", "Yes.")]


def test_a_rare_name_in_a_film_lasts_for_a_sentence():
    cues = ["[Ana] It began", "in March.", *["Sit down."] * 20, "[Bo] So.", "[Ana] It ended."]
    assert columns("a.vtt", vtt(*cues))["speaker"] == ["Ana", "Ana", *["Unknown"] * 20, "Bo", "Ana"]


def test_several_speakers_in_one_cue():
    assert said("a.vtt", vtt("({})\n{}\n-\n \n({})\n{}".format(*TALK[0], *TALK[1]), "(Ruth)\nSo."))[:2] == TALK[:2]
    assert said("a.vtt", vtt("{}: {} {}: {}".format(*TALK[0], *TALK[1]), "Ana: So.", "Ruth: Yes."))[:2] == TALK[:2]
    assert said("a.vtt", vtt("Dr. Li: Why?", "Li: So.")) == [("Dr. Li", "Why?"), ("Li", "So.")]


@pytest.mark.parametrize("name", ["ana's iPad | 4B", "bo.li@school.example", "the one at the back of 4B"])
def test_zoom_names_of_any_shape(name):
    talk = [*TALK, (name, "Me too.")]
    assert said("a.vtt", vtt(*(f"{who}: {text}" for who, text in talk))) == talk


@pytest.mark.parametrize("tags", [True, False])
def test_rolling_captions_say_each_line_once(tags):
    spoken = ["so which jar", "no", "no", "the foil one"]
    cues = []
    for before, line in zip([" ", *spoken], spoken, strict=False):
        cues += [f"{before}\n{line}" + "<00:00:01.000><c></c>" * tags, f"{line}\n "]
    assert columns("a.vtt", vtt(*cues))["text"] == spoken


def test_a_remark_among_named_cues_is_not_a_speaker():
    cues = [*(f"{who}: {text}" for who, text in TALK), "Remember: it is foil."]
    assert said("a.vtt", vtt(*cues)) == [*TALK, ("Ana", cues[-1])]


def test_people_may_repeat_themselves():
    assert columns("a.vtt", vtt("No.", "No.", "No.", "Is it\nhalf?"))["text"] == ["No.", "No.", "No.", "Is it half?"]


def test_highlighted_words_make_one_caption():
    cues = ["[SPEAKER_00]: " + cue for cue in ["<u>Say</u> why.", "Say why.", "Say <u>why.</u>"] * 2]
    table = columns("a.srt", vtt(*cues))
    assert table["text"] == ["Say why."] * 2 and table["end"] == ["00:00:03.000", "00:00:06.000"]


def test_noscribe_marks():
    cues = ["(12 seconds pause)", "<v S00>S00: [00:00:12] See http://a.example //S01: Yes. // now.", "<v //S01>Mm."]
    assert said("a.vtt", vtt(*cues)) == [
        ("S00", "See http://a.example"),
        ("S01", "Yes."),
        ("S00", "now."),
        ("S01", "Mm."),
    ]


def test_credits_and_marks_are_not_talk():
    cues = ["(Transcribed by Scribe.ai. Upgrade to remove this.) is it [SPEAKER_TURN]", "[BLANK_AUDIO]", "yes"]
    table = columns("a.srt", vtt(*cues, "Transcribed by https://otter.ai"), join=True)
    assert table["text"] == ["is it", "yes"] and table["turn"] == ["1", "2"]


# Speech services. Each function writes utterances, given as their second, their speaker's number and their text.


def words(talk, split_marks=False):
    """Each word's start, speaker and text. Punctuation that is split off has no start."""
    for second, who, text in talk:
        for n, word in enumerate(text.split()):
            bare = word.rstrip(".,?") if split_marks else word
            yield second + n / 10, who, bare
            if bare != word:
                yield None, who, word[-1]


def of(talk, who):
    return [turn for turn in talk if turn[1] == who]


def aws_items(talk, labelled=False):
    return [
        {"alternatives": [{"content": word}]}
        | ({} if s is None else {"start_time": str(s), "end_time": str(s + 0.1)})
        | ({"speaker_label": f"spk_{who}"} if labelled else {})
        for s, who, word in words(talk, split_marks=True)
    ]


def aws_turns(talk):
    return {"segments": [{"start_time": str(s), "speaker_label": f"spk_{who}"} for s, who, _ in talk]}


def deepgram_channel(talk, diarised):
    heard = [
        {"word": "x", "punctuated_word": word, "start": s, "end": s + 0.1} | ({"speaker": who} if diarised else {})
        for s, who, word in words(talk)
    ]
    return {"alternatives": [{"transcript": "x", "words": heard}]}


def google_result(talk, key=None, start="startTime"):
    heard = [{"word": word, start: f"{s}s"} | ({key: who + 1} if key else {}) for s, who, word in words(talk)]
    return {"alternatives": [{"transcript": " ".join(text for *_, text in talk), "words": heard}]}


def spaced(heard):
    return [item for word in heard for item in (word, {"text": " ", "type": "spacing"})]


NUMBERS, FROM_ONE, SPK, CHANNELS = ("0", "1"), ("1", "2"), ("spk_0", "spk_1"), ("channel 0", "channel 1")
NOBODY = ("", "")
SERVICES = {
    "whisperx": (SPK, lambda t: {"segments": [{"start": s, "text": f" {x}", "speaker": SPK[w]} for s, w, x in t]}),
    "whisper, named in the text": (
        SPK,
        lambda t: {"segments": [{"start": s, "text": f"[{SPK[w]}]: {x}"} for s, w, x in t]},
    ),
    "whisper words": (
        NOBODY,
        lambda t: {"task": "transcribe", "duration": 9, "words": [{"word": x, "start": s} for s, _, x in words(t)]},
    ),
    "whisper.cpp": (
        NUMBERS,
        lambda t: {
            "result": {"language": "en"},
            "transcription": [{"offsets": {"from": s * 1000}, "text": x, "speaker": str(w)} for s, w, x in t],
        },
    ),
    "transformers": (
        SPK,
        lambda t: {
            "speakers": [{"speaker": SPK[w], "timestamp": [s, None], "text": x} for s, w, x in t],
            "chunks": [{"timestamp": [s, None], "text": x} for s, _, x in t],
        },
    ),
    "assemblyai": (
        "AB",
        lambda t: {
            "id": "j",
            "text": "x",
            "utterances": [{"speaker": "AB"[w], "start": s * 1000, "text": x} for s, w, x in t],
        },
    ),
    "assemblyai words": (
        NOBODY,
        lambda t: {
            "audio_url": "a.mp3",
            "utterances": None,
            "words": [{"text": x, "start": round(s * 1000), "speaker": None} for s, _, x in words(t)],
        },
    ),
    "deepgram": (
        NUMBERS,
        lambda t: {
            "results": {"utterances": [{"start": s, "speaker": w, "channel": 0, "transcript": x} for s, w, x in t]}
        },
    ),
    "deepgram words": (NUMBERS, lambda t: {"results": {"channels": [deepgram_channel(t, True)]}}),
    "deepgram channels": (
        CHANNELS,
        lambda t: {"results": {"channels": [deepgram_channel(of(t, w), False) for w in (0, 1)]}},
    ),
    "aws": (SPK, lambda t: {"results": {"items": aws_items(t), "speaker_labels": aws_turns(t)}}),
    "aws labelled": (SPK, lambda t: {"results": {"items": aws_items(t, labelled=True)}}),
    "aws segments": (
        SPK,
        lambda t: {
            "results": {
                "audio_segments": [{"transcript": x, "start_time": str(s), "speaker_label": SPK[w]} for s, w, x in t]
            }
        },
    ),
    "aws channels": (
        ("ch_0", "ch_1"),
        lambda t: {
            "results": {
                "items": aws_items(t),
                "channel_labels": {
                    "channels": [{"channel_label": f"ch_{w}", "items": aws_items(of(t, w))} for w in (0, 1)]
                },
            }
        },
    ),
    "ibm": (
        NUMBERS,
        lambda t: {
            "results": [{"alternatives": [{"transcript": "x", "timestamps": [[x, s, s] for s, _, x in words(t)]}]}],
            "speaker_labels": [{"from": s, "speaker": w} for s, w, _ in words(t)],
        },
    ),
    "google v1": (
        FROM_ONE,
        lambda t: {"response": {"results": [*(google_result([u]) for u in t), google_result(t, "speakerTag")]}},
    ),
    "google v2": (FROM_ONE, lambda t: {"results": [google_result([u], "speakerLabel", "startOffset") for u in t]}),
    "google channels": (
        CHANNELS,
        lambda t: {"results": [{"alternatives": [{}]}, *(google_result([u]) | {"channelTag": u[1]} for u in t)]},
    ),
    "azure batch": (
        CHANNELS,
        lambda t: {
            "recognizedPhrases": [
                {"channel": w, "speaker": 1, "offsetInTicks": s * 1e7, "nBest": [{"display": x}]}
                for s, w, x in of(t, 0) + of(t, 1)
            ]
        },
    ),
    "azure fast": (
        FROM_ONE,
        lambda t: {
            "combinedPhrases": [{"text": "x"}],
            "phrases": [{"speaker": w + 1, "offsetMilliseconds": s * 1000, "text": x} for s, w, x in t],
        },
    ),
    "rev": (
        NUMBERS,
        lambda t: {
            "monologues": [
                {"speaker": u[1], "elements": [{"value": x, "ts": s} for s, _, x in words([u], True)]} for u in t
            ]
        },
    ),
    "speechmatics": (
        ("S1", "S2"),
        lambda t: {
            "results": [
                {"start_time": s, "alternatives": [{"content": x, "speaker": f"S{w + 1}"}]}
                for s, w, x in words(t, True)
            ]
        },
    ),
    "speechmatics 1": (
        ("F1", "M1"),
        lambda t: {
            "job": {"id": 1},
            "speakers": [{"time": str(s), "name": ("F1", "M1")[w]} for s, w, _ in t],
            "words": [{"time": str(s), "duration": "0.1", "name": x} for s, _, x in words(t)],
        },
    ),
    "elevenlabs": (
        SPK,
        lambda t: {
            "words": spaced({"text": x, "start": s, "type": "word", "speaker_id": SPK[w]} for s, w, x in words(t))
        },
    ),
    "teams": (
        NAMES,
        lambda t: {
            "entries": [
                {"text": x, "speakerDisplayName": NAMES[w], "startOffset": f"00:00:{s:02}.0000000"} for s, w, x in t
            ]
        },
    ),
}


def timed(turns):
    return [(5 * n, who, text) for n, (who, text) in enumerate(turns)]


TIMED = timed(zip([0, 1, 0, 1], TEXTS, strict=True))


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from([0, 1]), st.sampled_from([*TEXTS, "12.", "Zoë has 3.5."])), max_size=5))
def test_every_service_gives_back_the_talk_and_its_times(more):
    talk = timed([(0, TEXTS[0]), (1, TEXTS[1]), *more])
    for service, (names, write) in SERVICES.items():
        assert said("a.json", write(talk)) == [(names[who], text) for _, who, text in talk], service
        assert columns("a.json", write(talk))["start"] == [f"00:00:{second:02}.000" for second, *_ in talk], service


def test_a_silent_recording_says_so():
    with pytest.raises(InputError, match="no speech"):
        columns("a.json", {"segments": [{"start": 0, "text": ""}]})


def test_a_speaker_who_was_not_placed_is_not_the_one_before():
    talk = [{"speaker": "A", "text": "Why?", "start": 1.5}, {"speaker": None, "text": "Mm.", "start": 2.5}]
    table = columns("a.json", {"id": "j", "text": "Why? Mm.", "utterances": talk})
    assert table["speaker"] == ["A", "Unknown"] and table["start"] == ["1.5", "2.5"]


def test_words_without_spaces_and_with_opening_marks():
    heard = [(0, "你"), (0.1, "好"), (0.2, "。"), (1, "¿"), (1.1, "Qué"), (1.2, "?")]
    results = [{"start_time": s, "alternatives": [{"content": word, "speaker": "UU"}]} for s, word in heard]
    assert said("a.json", {"results": results}) == [("", "你好。"), ("", "¿Qué?")]


# Chat tools. Each function writes the messages of TALK, and one that is not talk.

COUNTED = [(n, who, text) for n, (who, text) in enumerate(TALK, start=1)]
ROLES = ["user", "assistant"] * 2
BY_ROLE = list(zip(ROLES, TEXTS, strict=True))


def chatgpt():
    nodes = {"0": {"message": None, "parent": None}}
    for n, (role, text) in enumerate([("system", "Be kind."), *BY_ROLE], start=1):
        for key, part in [(f"{n}-discarded", "No idea."), (str(n), text)]:
            nodes[key] = {"parent": str(n - 1), "message": {"author": {"role": role}, "content": {"parts": [part]}}}
    return {"title": "Jars", "mapping": nodes, "current_node": "5"}


CHATS = {
    "slack": [
        {"type": "message", "subtype": "channel_join", "ts": "0.5", "user": "UAna", "text": "<@UAna> has joined"},
        *(
            {"type": "message", "ts": f"{n}.0", "user": f"U{who}", "text": text}
            | ({"user_profile": {"real_name": who}} if n > 2 else {})
            for n, who, text in COUNTED
        ),
    ],
    "discord export": {
        "channel": {"name": "jars"},
        "messages": [
            {
                "type": kind,
                "content": text,
                "author": {"id": "1", "name": "x", "nickname": who, "discriminator": "0000"},
            }
            for kind, who, text in [("GuildMemberJoin", "Ana", "Joined."), *(("Reply", *turn) for turn in TALK)]
        ],
    },
    "discord api": [
        {
            "type": 0,
            "channel_id": "7",
            "content": text,
            "timestamp": f"2024-03-0{n}",
            "author": {"id": "1", "username": who},
        }
        for n, who, text in COUNTED[::-1]
    ],
    "telegram": {
        "messages": [
            {"type": "service", "actor": "Ana", "text": ""},
            *(
                {"type": "message", "from": who, "from_id": who, "text": [text[:3], {"type": "bold", "text": text[3:]}]}
                for who, text in TALK
            ),
        ]
    },
    "messenger": {"messages": [{"sender_name": who, "timestamp_ms": n, "content": x} for n, who, x in COUNTED[::-1]]},
    "teams": {
        "value": [
            {
                "messageType": "message",
                "createdDateTime": f"2024-03-01T10:00:0{n}Z",
                "from": {"user": {"displayName": who}},
                "body": {"content": f"<p>{text}</p>"},
            }
            for n, who, text in COUNTED[::-1]
        ]
    },
    "google chat": {"messages": [{"creator": {"name": who, "email": "x"}, "text": text} for who, text in TALK]},
    "gladia": {"result": {"transcription": {"utterances": [{"speaker": who, "text": text} for who, text in TALK]}}},
    "labelled segments": {"segments": [{"speaker_label": who, "text": text} for who, text in TALK]},
    "segments of people": {"segments": [{"speaker": {"id": 1, "name": who}, "text": text} for who, text in TALK]},
    "speakers added": {"segments": [{"text": "x"}], "diarized": [{"speaker": who, "text": text} for who, text in TALK]},
    "columns": {"speaker": NAMES, "text": TEXTS},
    "transcript": {"title": "Jars", "transcript": [{"role": who, "message": text} for who, text in TALK]},
}
ASSISTANTS = {
    "chatgpt": chatgpt(),
    "list": [{"role": role, "content": text} for role, text in [("system", "Be kind."), *BY_ROLE]],
    "parts": {
        "messages": [{"role": role, "content": [{"type": "image"}, {"text": text}]} for role, text in BY_ROLE[:3]],
        "choices": [{"message": {"role": "assistant", "content": TEXTS[3]}}],
    },
    "sharegpt": {"conversations": [{"from": role, "value": text} for role, text in [("system", "Be kind."), *BY_ROLE]]},
    "claude": {
        "chat_messages": [{"sender": role, "text": text, "content": [{"text": text}]} for role, text in BY_ROLE]
    },
}


@pytest.mark.parametrize("tool", CHATS | ASSISTANTS)
def test_chat_tools(tool, tmp_path):
    turns = turns_of(tmp_path, "a.json", (CHATS | ASSISTANTS)[tool])
    assert list(zip(turns["speaker"], turns["text"], strict=True)) == (TALK if tool in CHATS else BY_ROLE)
    assert set(turns["dialogue"]) == {"a"} and turns["label"].isna().all()


def test_every_layout_has_an_example():
    documents = [write(TIMED) for _, write in SERVICES.values()] + [*CHATS.values(), *ASSISTANTS.values()]
    documents += [
        SERVICES["google v1"][1](TIMED)["response"],
        {"mapping": [1], "thread": [*chatgpt()["mapping"].values()]},
    ]
    assert set(map(layout_of, documents)) >= set(JSON_LAYOUTS)


@pytest.mark.parametrize("tool", ["chatgpt", "parts", "sharegpt", "claude"])
@pytest.mark.parametrize("name, write", [("a.json", json.dumps), ("a.jsonl", lines)])
def test_conversations_stay_apart(tool, name, write, tmp_path):
    chats = [ASSISTANTS[tool] | {"id": chat_id, "label": "good"} for chat_id in ("x", None, "x")]
    turns = turns_of(tmp_path, name, write(chats))
    assert list(turns["dialogue"]) == ["x"] * 4 + ["2"] * 4 + ["x (2)"] * 4
    assert list(turns["text"]) == TEXTS * 3 and turns["label"].isna().all() and set(turns["meta.label"]) == {"good"}


RECORDS = [{"speaker": who, "text": text, "act": "ask"} for who, text in TALK]


@pytest.mark.parametrize(
    "document, names",
    [
        ({"mon": RECORDS, "tue": RECORDS}, ["mon", "tue"]),
        ({"mon": {"turns": RECORDS}, "tue": {"turns": RECORDS}}, ["mon", "tue"]),
        ([RECORDS, RECORDS], ["1", "2"]),
        ({"data": [{"id": n, "text": "All of it.", "utterances": RECORDS} for n in (7, 8)]}, ["7", "8"]),
        ([{"id": n, "text": "All of it.", "utterances": RECORDS} for n in (7, 8)], ["7", "8"]),
        ([{"dialogue_id": n, "dialogue": RECORDS} for n in (7, 8)], ["7", "8"]),
    ],
)
def test_conversations_at_any_depth(document, names, tmp_path):
    turns = turns_of(tmp_path, "a.json", document)
    assert list(turns["dialogue"]) == [name for name in names for _ in TALK]
    assert list(zip(turns["speaker"], turns["text"], strict=True)) == TALK * 2 and set(turns["label"]) == {"ask"}


UNSPOKEN = [{"text": text, "act": "ask"} for text in TEXTS]


@pytest.mark.parametrize("key", ["turns", "log", None])
@pytest.mark.parametrize("spoken", [(True, False, True), (False, False, True)])
def test_a_conversation_with_no_speakers_is_kept(key, spoken, tmp_path):
    lists = [RECORDS if has_speakers else UNSPOKEN for has_speakers in spoken]
    turns = turns_of(tmp_path, "a.json", [{key: records} for records in lists] if key else lists)
    assert list(turns["text"]) == TEXTS * 3 and turns["dialogue"].nunique() == 3
    assert list(turns["speaker"]) == [name if has_speakers else "Unknown" for has_speakers in spoken for name in NAMES]


def test_another_list_with_no_speakers_is_left_out_with_a_notice(tmp_path, caplog):
    turns = turns_of(tmp_path, "a.json", {"monday": RECORDS, "questions": [{"text": "Age?"}]})
    assert list(turns["text"]) == TEXTS and "name no speaker ('questions')" in caplog.text


def test_two_keys_for_the_speaker_are_named(tmp_path):
    with pytest.raises(InputError, match=r"different keys for the speaker \('speaker', 'Who'\)"):
        turns_of(tmp_path, "a.json", [{"turns": RECORDS}, {"turns": [{"Who": "Ana", "text": "Why?"}]}])


@pytest.mark.parametrize("key", ["id", "conversation_id", "session_id", "lesson"])
@pytest.mark.parametrize("names", [["x"], ["x", "y"]])
def test_a_conversations_own_keys_are_kept_and_can_be_named(key, names, tmp_path):
    document = [{key: name, "topic": "jars", "turns": RECORDS} for name in names]
    turns = turns_of(tmp_path, "a.json", document, dialogue=key)
    assert list(turns["dialogue"]) == [name for name in names for _ in TALK] and set(turns["meta.topic"]) == {"jars"}


def test_a_files_only_conversation_is_named_by_the_file(tmp_path):
    turns = turns_of(tmp_path, "a.json", {"id": "x", "turns": RECORDS})
    assert set(turns["dialogue"]) == {"a"} and set(turns["meta.id"]) == {"x"}


def test_topics_that_happen_to_fit_one_dialogue_are_not_its_codes(tmp_path, caplog):
    document = [{"utterances": TEXTS[:n], "acts": ["ask"] * n, "tags": ["jars", "heat"]} for n in (2, 3)]
    turns = turns_of(tmp_path, "a.json", document)
    assert list(turns["label"]) == ["ask"] * 5 and "left out the lists" in caplog.text


def test_telegrams_full_export():
    chats = [CHATS["telegram"] | {"id": 1}, {"id": 2, "messages": []}, CHATS["telegram"] | {"id": 3}]
    assert columns("a.json", {"chats": {"list": chats}})["dialogue"] == ["1"] * 4 + ["3"] * 4


def test_rows_that_carry_a_recognisers_output_stay_rows():
    clips = [{"text": text, "code": "ask", "segments": [{"text": word} for word in text.split()]} for text in TEXTS]
    assert columns("a.jsonl", lines(clips))["text"] == TEXTS


def test_a_tools_own_keys_can_be_named(tmp_path):
    turns = turns_of(tmp_path, "a.json", ASSISTANTS["list"], text="content", speaker="role")
    assert list(zip(turns["speaker"], turns["text"], strict=True)) == BY_ROLE


def test_an_unusual_key_is_asked_for(tmp_path):
    document = {"segments": [{"speaker": who, "body": text} for who, text in TALK]}
    with pytest.raises(InputError, match=r"'body'.*--text"):
        turns_of(tmp_path, "a.json", document)
    assert list(turns_of(tmp_path, "a.json", document, text="body")["text"]) == TEXTS


def test_two_lists_of_talk_are_asked_about(tmp_path):
    document = {"paragraphs": RECORDS[:1], "sentences": RECORDS}
    with pytest.raises(InputError, match=r"'paragraphs', 'sentences'.*--layout"):
        turns_of(tmp_path, "a.json", document)
    assert list(turns_of(tmp_path, "a.json", document, layout="sentences")["text"]) == TEXTS


@pytest.mark.parametrize("document", [{"questions": [{"text": "Age?"}]}, {"words": RECORDS}, {"text": "Why?"}, [], 7])
def test_other_json_is_not_talk(document):
    with pytest.raises(NotATranscript):
        columns("a.json", document)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(inner)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([None, 7, -1.5, "", "x", [], [7], [[]], {}, {"text": {}}, True]))
def test_any_value_in_any_place_gives_a_table_or_a_message(position, value):
    for original in [write(TIMED[:2]) for _, write in SERVICES.values()] + [*CHATS.values(), *ASSISTANTS.values()]:
        document = json.loads(json.dumps(original))
        holders = list(places(document))
        holder, key = holders[position % len(holders)]
        holder[key] = value
        try:
            table = columns("a.json", document)
        except InputError as error:
            assert "a.json" in str(error)
        else:
            assert table and all(isinstance(cell, str) for cells in table.values() for cell in cells)


# ConvoKit


def convokit(ids=("c",) * 4, parents=(None, "0", "1", "2"), times=(None,) * 4):
    return [
        {"id": str(n), "conversation_id": c, "speaker": who, "text": text, "meta": {}, "reply-to": p, "timestamp": t}
        for n, (c, (who, text), p, t) in enumerate(zip(ids, TALK, parents, times, strict=True))
    ]


@given(st.permutations(range(4)))
@settings(max_examples=8)
@pytest.mark.parametrize("times", [[None] * 4, [5] * 4, ["9", "10", "11", "12"], ["Monday"] * 4])
def test_convokit_in_any_order(times, order):
    records = convokit(times=times)
    assert said("a.jsonl", lines(records[n] for n in order)) == TALK


@pytest.mark.parametrize(
    "ids, parents, dialogues",
    [
        ([None] * 4, [None, "0", "1", "2"], ["0"] * 4),
        ([None] * 4, [None] * 4, ["Unknown"] * 4),
        ([None] * 4, [None, "0", None, "2"], ["0", "0", "2", "2"]),
        (["c", "c", None, None], [None] * 4, ["c", "c", "Unknown", "Unknown"]),
    ],
)
def test_convokit_null_ids(ids, parents, dialogues):
    assert columns("a.jsonl", lines(convokit(ids, parents)))["dialogue"] == dialogues


# CHAT


@pytest.mark.parametrize(
    "typed, rows",
    [
        ("we cut &*ANA:mhm it &*BO:uh_huh up .", [("TEA", "we cut it up."), ("ANA", "mhm"), ("BO", "uh huh")]),
        ("<we &*ANA:mhm> [/] we cut .", [("TEA", "we we cut."), ("ANA", "mhm")]),
        ("&*ANA:mhm .", [("ANA", "mhm")]),
        ("&{l=laughs we cut &}l=laughs it +/.", [("TEA", "we cut it...")]),
        ("Ana ‡ is it ice+cream +..?", [("TEA", "Ana, is it ice cream?")]),
        ('she said +"/.', [("TEA", "she said.")]),
        ("°very° ∆good∆ ↗ .", [("TEA", "very good.")]),
    ],
)
def test_chat_marks(typed, rows):
    assert said("a.cha", f"@Begin\n*TEA:\t{typed}\n@End\n") == rows


def test_chat_codes_stay_with_the_utterance_that_was_interrupted():
    assert columns("a.cha", "*TEA:\tcut &*ANA:mhm it .\n%spa:\t$tell\n")["spa"] == ["$tell", ""]


# ELAN and Praat

SPEAKERS = {who: [(2 * n, 2 * n + 1.5, text) for n, (name, text) in enumerate(TALK) if name == who] for who in NAMES}
SPANS = [(2 * n, 2 * n + 1.5) for n in range(4)]


def over_talk(*values):
    return [(*span, value) for span, value in zip(SPANS, values, strict=True)]


@pytest.fixture(params=["elan", "long_textgrid", "short_textgrid"])
def tiers(request, tmp_path):
    """Reads tiers, after another library has written them."""

    def read(annotations, **options):
        if request.param == "elan":
            path, eaf = tmp_path / "a.eaf", Eaf()
            for name, intervals in annotations.items():
                eaf.add_tier(name)
                for start, end, value in intervals:
                    eaf.add_annotation(name, round(start * 1000), round(end * 1000), value)
            eaf.to_file(path)
        else:
            path, grid = tmp_path / "a.TextGrid", Textgrid()
            for name, intervals in annotations.items():
                grid.addTier(IntervalTier(name, intervals, 0, 60))
            grid.addTier(PointTier("bell", [(1, "It rings.")], 0, 60))
            grid.save(str(path), request.param, includeBlankSpaces=True)
            path.write_text(path.read_text(encoding="utf-8"), encoding="utf-16")  # as Praat does beyond ASCII
        turns = read_turns(path, **options)
        return list(zip(turns["speaker"], turns["text"], strict=True))

    return read


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"Notes": [(1.6, 1.9, "She points at it.")]},
        {"Translation": over_talk("Quel pot ?", "Celui-ci.", "Pourquoi ?", "Il fuit.")},
        {"Sample": [(0, 4, "Clip 1"), (4, 8, "Clip 2")]},
        {"Index": over_talk("J_01", "J_02", "J_03", "J_04")},
        {"IRF": over_talk("initiate", "respond", "initiate", "respond")},
        {"Ruth - words": [(0, 0.5, "which"), (0.5, 1.5, "jar")]},
    ],
)
def test_tiers_that_are_not_talk(tiers, other):
    assert tiers(SPEAKERS | other) == TALK


def test_a_tier_that_keeps_step_with_the_talk_is_asked_about(tiers):
    annotations = SPEAKERS | {"Ffrangeg": over_talk("Quel pot ?", "Celui-ci.", "Pourquoi ?", "Il fuit.")}
    with pytest.raises(InputError, match=r"'Ffrangeg'.*--layout \"Ruth,Ana\""):
        tiers(annotations)
    assert tiers(annotations, layout="Ruth,Ana") == TALK


def test_a_listener_and_answers_in_numbers_are_talk(tiers):
    annotations = {
        "Ruth": [(10 * n, 10 * n + 9, text) for n, text in enumerate(TEXTS)],
        "Ana": [(10 * n + 2, 10 * n + 3, "mhm") for n in range(4)],
        "Bo": [(50, 51, "Number 3"), (52, 53, "Number 4")],
    }
    assert [who for who, _ in tiers(annotations)] == ["Ruth", "Ana"] * 4 + ["Bo"] * 2


def test_a_tier_of_codes_becomes_a_column(tiers, tmp_path):
    tiers(SPEAKERS | {"code": over_talk("ask", "tell", "press", "tell")})
    assert list(read_turns(tmp_path)["label"]) == ["ask", "tell", "press", "tell"]


def test_one_tier_for_everyone(tiers):
    assert tiers({"transcript": over_talk(*(f"{who}: {text}" for who, text in TALK))}) == TALK
    assert tiers({"transcript": over_talk(*TEXTS), "speaker": over_talk(*NAMES)}) == TALK


def test_a_textgrid_keeps_quotes_and_line_breaks(tiers):
    assert tiers({"Zoë": [(0, 1, 'She said "half"\nand "')]}) == [("Zoë", 'She said "half" and "')]


def test_a_cue_without_a_voice_may_name_a_known_speaker():
    content = vtt("<v Bo>Nine.", "<v Ana>Why?", "Bo: It is odd.", "Remember: halve it.")
    assert said("a.vtt", content) == [
        ("Bo", "Nine."),
        ("Ana", "Why?"),
        ("Bo", "It is odd."),
        ("Bo", "Remember: halve it."),
    ]
