"""Nothing is lost or leaked: what may be replaced, who may read it, and what a killed run leaves."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpmask_nb as dp
from dpmask_nb import files
from dpmask_nb.cli.main import main
from dpmask_nb.labelling.outputs import objection, write_output
from dpmask_nb.proofs import Origin, Proof, difference
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.storage import Bundle
from dpmask_nb.training.toys import toy_turns

TESTS = Path(__file__).parents[1]
V1 = TESTS / "fixtures" / "v1"
TURNS = toy_turns(120)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in "classA", "classB":
        shutil.copytree(TESTS / "inputs" / "coding" / name, name, copy_function=shutil.copyfile)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@cache
def fitted(scheme="first"):
    other = TURNS["text"].str.len().mod(2).map({0: "even", 1: "odd"})
    return dp.make_model("hmm", progress=False).fit(TURNS if scheme == "first" else TURNS.assign(label=other))


def label(paths, out, scheme="first", **options):
    written = dp.label_files(fitted(scheme), paths, out, **options).attrs["written"]
    return [Path(path).as_posix() for path in written]


def train(*arguments):
    return main(["train", *arguments, "--out", "m", "--model", "hmm"])


def save(name, table):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_excel(path, index=False) if path.suffix == ".xlsx" else table.to_csv(path, index=False)
    return path


def append(path, line):
    with Path(path).open("a") as file:
        file.write(f"{line}\n")


def contents(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def hidden():
    return sorted(path.as_posix() for path in Path().rglob(".*") if path.name != ".dpmask")


def modes(*paths):
    return {stat.S_IMODE(Path(path).stat().st_mode) for path in paths}


# The proof


def lesson(number, rows=60):
    texts = [f"in lesson {number} this is what was said at turn {turn}" for turn in range(rows)]
    return pd.DataFrame({"dialogue": f"day {number}", "speaker": "Zanele", "text": texts})


@pytest.mark.parametrize("name", ["codes.csv", "page.html"])
def test_a_version_1_proof_is_honoured(name):
    path = Path(shutil.copytree(V1 / "proofs", "proofs")) / name
    origin = Origin.of("example", pd.read_csv(V1 / "turns.csv")[:12], ["ask", "tell"], column=["code"])
    assert objection(path, origin) is None
    assert "other input" in objection(path, Origin.of("example", lesson(1), ["ask", "tell"]))
    assert "another column" in objection(path, Origin("example", origin.talk, origin.codes, {"column": ["tag"]}))


@settings(max_examples=25)
@given(rows=st.integers(1, 80), more=st.integers(0, 40), shows_talk=st.booleans(), content=st.binary(max_size=4))
def test_more_talk_is_the_same_input_and_other_talk_is_not(rows, more, shows_talk, content):
    def differs(*lessons):
        return difference(proof, Origin.of("x", pd.concat(lessons), shows_talk=shows_talk))

    rows += 0 if shows_talk else 3  # a passage needs three of these rows
    proof = Proof.of(content, Origin.of("x", lesson(1, rows), shows_talk=shows_talk))
    assert differs(lesson(2, 5), lesson(1, rows + more).assign(dialogue="renamed")) is None
    assert differs(lesson(2, rows)) == differs(lesson(1, rows // 3), lesson(2, 5)) == "was made from other input"


@pytest.mark.parametrize(
    ("earlier", "codes", "same"),
    [("qr", "QRs", True), ("qrs", "qr", True), ("qrst", "qrsx", True), ("qro", "qxo", False), ("12", "12345", False)],
)
def test_a_scheme_may_be_revised(earlier, codes, same):
    proof = Proof.of(b"", Origin.of("x", lesson(1), earlier))
    assert (difference(proof, Origin.of("x", lesson(1), codes)) is None) == same


@pytest.mark.parametrize("name", ["page.html", "codes.csv"])
@pytest.mark.parametrize(
    "edit", [lambda old: old + b"\n", lambda old: b"Y" + old[1:], lambda old: old[:-1], lambda old: b""]
)
def test_any_edit_keeps_a_file(name, edit):
    write_output(name, b"one", Origin("x"))
    write_output(name, b"two", Origin("x"))
    Path(name).write_bytes(edit(Path(name).read_bytes()))
    before = contents()
    with pytest.raises(dp.InputError, match="may hold your work"):
        write_output(name, b"three", Origin("x"))
    assert contents() == before


@pytest.mark.parametrize("harm", [lambda text: text[:40], lambda text: text.replace('"version":1', '"version":2')])
def test_a_damaged_or_later_proof_is_no_proof(harm):
    write_output("codes.csv", b"one", Origin("x"))
    [proof] = Path(".dpmask").iterdir()
    proof.write_text(harm(proof.read_text()))
    assert "no proof" in objection("codes.csv")


def test_a_proof_holds_only_digests():
    label(save("Zanele/tuesday.csv", lesson(1)), "out/")
    [path] = Path("out/.dpmask").iterdir()
    proof = json.loads(path.read_text())
    assert set(proof) == {"format", "version", "sha256", "kind", "talk", "codes", "marks", "filled"}
    lists = [*proof["talk"], proof["codes"], *proof["marks"].values(), proof["filled"]]
    assert {type(value) for values in lists for value in values} == {int} and "tuesday" not in path.name


# Labelling


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_edits_survive_a_renamed_or_copied_folder(move):
    label(["classA", save("other.xlsx", lesson(1))], "lab/")
    append("lab/lesson1.csv", "Ana,my own row,,,")
    edited = Path("lab/lesson1.csv").read_bytes()
    move("lab", "spring")
    for _ in range(2):
        assert label(["classA", "other.xlsx"], "spring/") == ["spring/lesson1-coded.csv", "spring/other.xlsx"]
    assert Path("spring/lesson1.csv").read_bytes() == edited


@pytest.mark.parametrize(("second", "scheme"), [("classB", "first"), ("twin", "first"), ("classA", "second")])
def test_a_second_lesson_or_scheme_never_replaces_the_first(second, scheme):
    save("twin/lesson1.csv", pd.read_csv("classA/lesson1.csv").assign(Code="another coder's"))
    label("classA", "lab/")
    first = Path("lab/lesson1.csv").read_bytes()
    for _ in range(2):
        assert label(second, "lab/", scheme) == ["lab/lesson1-coded.csv"]
    with pytest.raises(dp.InputError, match=r"other input|another"):
        label(second, "lab/lesson1.csv", scheme)
    assert Path("lab/lesson1.csv").read_bytes() == first and label("classA", "lab/") == ["lab/lesson1.csv"]


@pytest.mark.parametrize("out", ["lab/", "lab/all.xlsx"])
def test_the_ordinary_loop_replaces_its_own_output(out, tmp_path, monkeypatch):
    def loop(coded):
        save("coded.csv", coded)
        assert train("coded.csv") == 0
        return dp.label_files("m", "classA", out).attrs["written"]

    written = loop(TURNS[:80])
    append("classA/lesson1.csv", "Ana,and who drew it")
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("project").rename("moved").absolute())
    assert loop(TURNS.assign(label=TURNS["label"].mask(TURNS.index < 9, "a new code"))) == written
    assert len(dp.read_turns("lab")) == 3 and hidden() == []


def test_a_copy_is_kept_if_its_input_has_since_lost_a_file_or_its_codes():
    inputs = [save("long.csv", lesson(1, 500).assign(code=["mine"] * 3 + [""] * 497)), "classA/lesson1.csv"]
    label(inputs, "all.csv"), label(inputs, "lab/")
    with pytest.raises(dp.InputError, match="other input"):
        label("long.csv", "all.csv")
    assert label(save("long.csv", lesson(1, 500).assign(code="")), "lab/") == ["lab/long-coded.csv"]


def test_two_schemes_with_the_same_codes_are_told_apart_by_their_columns(capsys):
    answers = np.array(["no", "yes"])
    save(
        "both.csv",
        TURNS.drop(columns="label").assign(Uptake=answers[TURNS.index % 2], Praise=answers[TURNS.index // 2 % 2]),
    )
    assert train("both.csv", "--label", "Uptake") == 0
    dp.label_files("m", "classA", "out.csv")
    assert train("both.csv", "--label", "Praise") == 1 and "another column" in capsys.readouterr().err
    shutil.rmtree("m")
    assert train("both.csv", "--label", "Praise") == 0
    with pytest.raises(dp.InputError, match="another column"):
        dp.label_files("m", "classA", "out.csv")


def test_an_edit_made_during_the_run_is_kept():
    label("classA", "lab/")
    model = copy(fitted())
    model._predict = lambda turns: (append("lab/lesson1.csv", "mine"), fitted()._predict(turns))[1]
    with pytest.raises(dp.InputError, match="has been edited"):
        dp.label_files(model, "classA", "lab/")
    assert Path("lab/lesson1.csv").read_text(encoding="utf-8").endswith("mine\n")


@pytest.mark.parametrize("out", ["data/", "data/coded/", "data/all.csv"])
@pytest.mark.parametrize("names", [["a.csv", "b.xlsx"], ["spring/a.csv", "autumn/a.csv"]])
def test_outputs_in_the_input_folder_are_not_read_as_more_lessons(out, names):
    lessons = [lesson(n, 12).drop(columns="dialogue").assign(code=["ask", "tell"] * 6) for n in (1, 2)]
    for name, table in zip(names, lessons, strict=True):
        save(f"data/{name}", table)
    written = label("data", out)
    save(f"data/{names[0]}", lessons[0].assign(code=["praise", "tell"] * 6))
    assert dp.read_turns("data")["label"].value_counts().to_dict() == {"tell": 12, "ask": 6, "praise": 6}
    before = set(contents())
    assert label("data", out) == written and set(contents()) == before
    assert len(dp.read_turns(written)) == 24


def test_edited_and_orphaned_copies_are_not_labelled_again():
    save("classA/lesson2.csv", lesson(2))
    assert label("classA", "classA") == ["classA/lesson1-coded.csv", "classA/lesson2-coded.csv"]
    append("classA/lesson1-coded.csv", "Ana,a long row of my own that is in no other file,,,")
    Path("classA/lesson2.csv").unlink()
    assert label("classA", "classA") == ["classA/lesson1-coded-2.csv"]


def test_codes_typed_into_a_copy_beside_its_original_are_learned_once():
    label(save("data/a.csv", lesson(1).drop(columns="dialogue").assign(code=["ask", "tell"] * 5 + [""] * 50)), "data/")
    copied = pd.read_csv("data/a-coded.csv")
    copied.loc[10:19, "code"] = "praise"
    save("data/a-coded.csv", copied)
    turns = dp.read_turns("data")
    coded = turns[turns.get("codable", turns["label"].notna())]
    assert coded["label"].value_counts().to_dict() == {"praise": 10, "ask": 5, "tell": 5}


def test_a_folder_of_copies_is_good_input_for_another_scheme_only():
    label("classA", "lab/")
    with pytest.raises(dp.InputError, match="are the labelled copies"):
        label("lab", "lab/")
    for _ in range(2):
        assert label("lab", "lab/", "second") == ["lab/lesson1-coded.csv"]
    assert "predicted_code_2" in dp.read_turns("lab/lesson1-coded.csv")


def test_a_folder_of_folders_keeps_its_structure():
    save("classA/Lesson1.xlsx", lesson(1)), save("term 2/week 1/lesson1.csv", lesson(2))
    expected = ["classA/Lesson1.xlsx", "classA/lesson1.csv", "classB/lesson1.csv", "term 2/week 1/lesson1.csv"]
    for _ in range(2):
        assert sorted(label(".", "../lab/")) == [f"../lab/{name}" for name in expected]


def test_names_that_differ_only_by_case_or_accent_form_do_not_collide():
    names = ["x/Caf\u00e9.csv", "y/cafe\u0301.csv", "z/CAF\u00c9.csv"]
    together = label([save(name, lesson(n)) for n, name in enumerate(names)][:2], "lab/")
    assert [*together, *label(names[2], "lab/")] == [
        "lab/Caf\u00e9.csv",
        "lab/cafe\u0301-coded.csv",
        "lab/CAF\u00c9-coded-2.csv",
    ]


def test_a_reports_key_is_no_transcript():
    write_output("classA/report.key.csv", b"pseudonym,stands_for\nSpeaker 1,Ana\n", Origin("report key"))
    assert len(dp.read_turns("classA")) == 2


def test_rows_that_the_model_cannot_read_are_left_uncoded_and_counted(caplog):
    turns = pd.DataFrame({"speaker": ["T", "T", "S"], "text": [TURNS["text"][0], "你为什么这么认为", "因为它很浅"]})
    coded = dp.label_files(V1 / "model", save("in.csv", turns), "out.csv", only_speakers="T")
    assert pd.read_csv("out.csv")["predicted_code"].notna().tolist() == [True, False, False]
    assert coded.attrs["unreadable"] == 1 and caplog.text.count("cannot read") == 1


# Models


def test_another_scheme_or_other_talk_is_refused_before_training(capsys, monkeypatch):
    assert train(str(save("coded.csv", TURNS))) == 0
    before = contents("m")
    monkeypatch.setattr(type(fitted()), "_fit", lambda *_: pytest.fail("it trained"))
    others = {
        "another scheme": TURNS.assign(label="x" + TURNS["label"]),
        "other transcripts": TURNS.assign(text="so " + TURNS["text"]),
    }
    for message, table in others.items():
        assert train(str(save("coded.csv", table))) == 1 and message in capsys.readouterr().err
    assert contents("m") == before and hidden() == []


def test_save_follows_the_same_rule():
    fitted().save("m")
    dp.load_model("m").save("m")
    with pytest.raises(dp.InputError, match="another scheme"):
        fitted("second").save("m")
    assert dp.load_model("m").labels_ == fitted().labels_


def test_a_released_model_gives_way_only_to_its_own_scheme_and_talk():
    shutil.copytree(V1 / "joint" / "model", "m")
    turns = dp.read_turns(V1 / "turns.csv")
    with pytest.raises(dp.InputError, match="another scheme"):
        fitted("second").save("m")
    dp.make_model("hmm", progress=False).fit(turns).save("m")
    assert dp.load_model("m").name == "hmm"


def test_a_damaged_model_can_be_trained_anew():
    for damaged in "model.json", "seen-*", "weights-*":
        fitted().save("m")
        next(Path("m").glob(damaged)).write_text('{"format": "dpmask-model", ')
    fitted().save("m")
    assert dp.load_model("m").labels_ == fitted().labels_
    assert len(contents("m")) == 4 and "README.md" in contents("m")


def test_a_second_run_into_one_folder_is_refused_at_once(capsys):
    with files.exclusive("m"), ThreadPoolExecutor() as elsewhere:
        assert elsewhere.submit(train, "never read.csv").result() == 1
        assert "Another run" in str(elsewhere.submit(fitted().save, "./m/").exception())
    assert "Another run" in capsys.readouterr().err and not Path("m").exists() and hidden() == []


def test_saves_that_race_leave_a_whole_model():
    model = fitted()
    with ThreadPoolExecutor(4) as pool:
        errors = [saving.exception() for saving in [pool.submit(model.save, "m") for _ in range(40)]]
    assert None in errors and all("Another run" in str(error) for error in errors if error)
    assert dp.load_model("m").labels_ == model.labels_ and hidden() == []


# Being stopped

WRITER = """
import signal
import sys
from dpmask_nb.files import exclusive, atomic_write

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring these
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
with exclusive(sys.argv[1]), atomic_write(sys.argv[1]) as temporary:
    temporary.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def writer(path):
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_run_that_is_told_to_stop_leaves_nothing(name):
    with writer("new/folder/out.csv") as process:
        process.send_signal(getattr(signal, name))
        assert process.wait(timeout=60) == -getattr(signal, name)
    assert not Path("new").exists()


def test_the_next_run_clears_up_after_a_kill_and_touches_nothing_else():
    Path("lab/.dpmask-partial-my notes").mkdir(parents=True)
    Path("lab/.dpmask-partial-00000000-1-0123abcd").mkdir()  # another machine's
    with writer("lab/live.csv"):
        kept = hidden()
        with writer("lab/lesson1.csv") as killed:
            killed.kill()
        assert len(hidden()) == len(kept) + 2
        label("classA", "lab/")
        assert hidden() == kept
    assert Path("lab/live.csv").read_text() == "half"


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    "write", [lambda: fitted().save("out"), lambda: write_output("out/a.csv", os.urandom(4), Origin("x"))]
)
def test_an_interruption_at_any_rename_leaves_one_whole_version(write, earlier, monkeypatch):
    def interrupted(path, target):
        if next(renames) == step:
            raise KeyboardInterrupt
        os.rename(path, target) if os.name == "posix" else replace(path, target)  # noqa: PTH104

    replace = os.replace
    if earlier:
        write()
    before = contents()
    monkeypatch.setattr(os, "replace", interrupted)
    for step in range(2):  # noqa: B007
        renames = iter(range(9))
        with pytest.raises(KeyboardInterrupt):
            write()
        assert contents() == before and Path("out").exists() == earlier


def test_a_finished_fit_clears_checkpoints_that_could_never_resume():
    whole, half, finished = (Checkpoint("rounds", digit * 16) for digit in "123")
    for checkpoint in whole, half, finished:
        checkpoint.write(Bundle({}))
    (half.folder / "checkpoint.json").unlink()
    finished.remove()
    assert list(Path("rounds").iterdir()) == [whole.folder] and whole.read()


# Permissions


@posix_only
@pytest.mark.parametrize(
    ("source", "umask", "copy"),
    [(0o600, 0o022, 0o600), (0o640, 0o002, 0o660), (0o644, 0o002, 0o664), (0o644, 0o077, 0o600)],
)
def test_a_copy_is_as_private_as_its_source_and_otherwise_follows_the_umask(source, umask, copy):
    os.umask(umask)
    Path("classA/lesson1.csv").chmod(source)
    first, second = label(["classA", "classB"], "lab/")
    assert modes(first) == {copy} and modes(second) == {0o666 & ~umask}
    assert modes(*label(["classA", "classB"], "all.xlsx")) == {copy}


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_or_model_keeps_its_permissions(mode):
    def write():
        fitted().save("m")
        return [*label("classA", "lab/"), *Path("m").iterdir()]

    for path in write():
        Path(path).chmod(mode)
    Path("m").chmod(0o710)
    assert modes(*write()) == {mode} and modes("m") == {0o710}


@posix_only
def test_all_that_is_made_from_a_private_sheet_is_private_from_its_first_moment(quick, monkeypatch):
    def noting(path, target):
        assert Path(path).parent.name == ".dpmask" or modes(Path(path).parent) == {0o700}
        moved[Path(target).name.split("-")[0]] = modes(path)
        replace(path, target)

    moved, replace = {}, os.replace
    save("coded.csv", TURNS.assign(label=TURNS["label"][:100])).chmod(0o600)
    monkeypatch.setattr(os, "replace", noting)
    turns = dp.read_turns("coded.csv")
    dp.make_model("ft5", **quick | {"rounds": 2}).fit(turns, checkpoint="rounds").save("m")
    dp.load_model("m").save("again")
    dp.review("m", turns, disputed=0)
    dp.label_files("m", "coded.csv", "out.csv")
    assert {"checkpoint.json", "model.json", "weights", "chunk", "review.xlsx", "out.csv"} <= set(moved)
    assert set().union(*moved.values()) <= {0o600, 0o700} and modes("m", "again") == {0o700}


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs to give files to other groups")
def test_one_groups_access_does_not_pass_to_another():
    shutil.chown("classA/lesson1.csv", group=4321)
    Path("classA/lesson1.csv").chmod(0o640)
    [copied] = label("classA", "lab/")
    assert modes(copied) == {0o600}
    shutil.chown(copied, group=4321)
    Path(copied).chmod(0o640)
    label("classA", "lab/")
    assert modes(copied) == {0o640} and Path(copied).stat().st_gid == 4321


# Windows, simulated


@pytest.fixture
def windows(monkeypatch):
    """Refuse to move or remove what this process has open or mapped, and to open what is in the returned set."""

    def in_use():
        descriptors = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        return [*descriptors, *mapped, *map(os.path.realpath, in_excel)]

    def refuse_if(is_busy):
        if is_busy:
            raise PermissionError(errno.EACCES, "The process cannot access the file")

    def guarded(function):
        def call(*paths, **options):
            wanted = tuple(f"{os.path.realpath(path)}/" for path in paths if not str(path).endswith("-lock"))
            if any(f"{path}/".startswith(wanted) for path in in_use()):
                refused.append(paths)
                refuse_if(True)
            return function(*paths, **options)

        return call

    def opening(path, *arguments, **options):
        refuse_if(os.path.realpath(path) in map(os.path.realpath, in_excel))
        return really_open(path, *arguments, **options)

    in_excel, refused, really_open = set(), [], Path.open
    for name in "replace", "rename", "unlink":
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.setattr(Path, "open", opening)
    monkeypatch.setattr(files, "WINDOWS", True)
    yield in_excel
    assert not refused


@linux_only
def test_windows_lets_a_loaded_model_be_saved_over_and_a_checkpoint_be_resumed(windows):
    model = dp.load_model(shutil.copytree(V1 / "model", "m"))
    model.save("m")
    assert len(list(Path("m").glob("weights-*"))) == 1
    checkpoint = Checkpoint(shutil.copytree(V1 / "checkpoint", "rounds"), "e9e06852519c9d25")
    resumed = checkpoint.read()
    checkpoint.write(resumed)
    again = checkpoint.read()
    checkpoint.remove()
    assert again.tensors and not Path("rounds").exists()


@linux_only
@pytest.mark.parametrize("out", ["lab/", "lab/lesson1.csv"])
def test_an_output_that_is_open_in_excel_fails_before_the_work(windows, out):
    windows.update(label("classA", out))
    model = copy(fitted())
    model._predict = lambda turns: pytest.fail("the model ran")
    with pytest.raises(dp.InputError, match=r"lesson1.csv.* open in Excel"):
        dp.label_files(model, "classA", out)


def test_windows_gets_no_folder_for_its_owner_alone_and_one_try_at_a_locked_one(monkeypatch):
    def refusing(path, mode=0o777):
        tries.append(mode)
        raise PermissionError(errno.EACCES, "Access is denied")

    tries = []
    monkeypatch.setattr(files, "WINDOWS", True)
    monkeypatch.setattr(os, "mkdir", refusing)
    with pytest.raises(dp.InputError, match="Access is denied"):
        files.check_writable("out.csv")
    assert set(tries) == {0o777} and len(tries) <= 2
