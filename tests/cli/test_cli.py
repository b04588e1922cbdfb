"""The command line, as a user meets it."""

import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import dpmask_nb as dp
from dpmask_nb.cli.main import build_parser, main
from dpmask_nb.formats.limits import MAX_CELL
from dpmask_nb.reading import folders
from dpmask_nb.reports import run as reports
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.toys import toy_turns

DPMASK = [sys.executable, "-c", "import sys; from dpmask_nb.cli.main import main; sys.exit(main())"]
IN_TURN = """
import json, sys
from dpmask_nb.cli.main import main
for arguments in json.loads(sys.argv[1]):
    print(f"status {main(arguments)}, PyTorch {'torch' in sys.modules}", file=sys.stderr, flush=True)
"""
HEADERS = {"dialogue": "Day", "speaker": "Pupil", "text": "Said", "label": "My Scheme"}
COLUMNS = [argument for role, header in HEADERS.items() for argument in (f"--{role}", header)]


@pytest.fixture
def flags(quick):
    return [f"--set={name}={value}" for name, value in quick.items() if name != "progress"]


@pytest.fixture(autouse=True)
def sheets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_turns(300).to_csv("coded.csv", index=False)


def in_turn(*commands):
    """A new process that runs these commands, and says after each how it ended and whether PyTorch is imported."""
    return [sys.executable, "-c", IN_TURN, json.dumps(commands)]


def test_help_imports_no_heavy_library():
    run = subprocess.run([sys.executable, "-X", "importtime", *DPMASK[1:], "--help"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "train" in run.stdout
    assert "argparse" in imported and imported.isdisjoint({"torch", "pandas", "numpy", "transformers"})


def test_every_argument_has_help():
    [commands] = [action.choices for action in build_parser()._actions if action.dest == "command"]
    arguments = [(name, action) for name, command in commands.items() for action in command._actions]
    assert len(arguments) > 100 and [(name, action.dest) for name, action in arguments if not action.help] == []


def test_files_are_inspected_or_refused_before_pytorch_is_imported():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v2" / "model", "model")
    Path("large.csv").write_text("text\n" + "a" * (MAX_CELL + 1))
    refused = [
        "train large.csv --out new",
        "train coded.csv --val large.csv --out new",
        "train large.csv --out model",
        "label model large.csv --out out.csv",
        "review model large.csv",
        "evaluate model large.csv",
        "report large.csv --model model",
        "report coded.csv --uncoded large.csv",
    ]
    commands = map(str.split, ["inspect coded.csv --draft-codebook book.xlsx", *refused])
    messages = subprocess.run(in_turn(*commands), capture_output=True, text=True).stderr
    endings = [line for line in messages.splitlines() if line.startswith("status")]
    assert endings == ["status 0, PyTorch False"] + ["status 1, PyTorch False"] * len(refused)
    assert messages.count("limit of 131,072") == len(refused)


def test_each_command_reads_each_file_once(monkeypatch):
    toy_turns(60).to_csv("coded.csv", index=False)
    toy_turns(30, seed=1).to_excel("checked.xlsx", index=False)
    toy_turns(20, seed=2)[["speaker", "text"]].to_csv("new.csv", index=False)
    toy_turns(30, seed=3).to_csv("unseen.csv", index=False)
    Path("book.csv").write_text("Spelling,Code\naks,ask\n")
    reads = Counter()

    def counting(parse, position_of_path):
        def counted(*arguments):
            reads[arguments[position_of_path].name] += 1
            return parse(*arguments)

        return counted

    monkeypatch.setattr(folders, "read_delimited", counting(folders.read_delimited, 1))
    monkeypatch.setattr(folders, "parse_workbook", counting(folders.parse_workbook, 0))

    def check(command, rest=""):
        reads.clear()
        assert main([*command.split(), "--codebook", "book.csv", *rest.split()]) == 0
        assert reads == Counter(["book.csv", *(word for word in command.split() if word.endswith((".csv", ".xlsx")))])

    check("train coded.csv --val checked.xlsx", "--model svm --out model")
    check("evaluate model checked.xlsx")
    check("review model coded.csv new.csv", "--rows 2 --disputed 0")
    book = openpyxl.load_workbook("review.xlsx")
    book.active.cell(2, [cell.value for cell in book.active[1]].index("Your code") + 1, "ask")
    book.save("review.xlsx")
    check("label model new.csv review.xlsx", "--out out.csv")
    assert pd.read_csv("out.csv")["reviewed_code"].count() == 1
    check("report unseen.csv --uncoded new.csv", "--model model --held-out")
    check("train coded.csv new.csv review.xlsx", "--model svm --out model")


def test_a_report_takes_a_saved_models_codebook_for_both_coders_unless_the_folder_is_a_models_name(monkeypatch):
    toy_turns(40).assign(Other=lambda turns: turns["label"]).to_csv("coded.csv", index=False)
    Path("book.csv").write_text("Spelling,Code\nask,question\n")
    assert main(["train", "coded.csv", "--codebook", "book.csv", "--model", "svm", "--out", "svm"]) == 0
    report, tables = reports.report, []

    def keep_table(turns, *arguments, **options):
        tables.append(turns)
        return report(turns, *arguments, **options)

    monkeypatch.setattr(reports, "report", keep_table)
    for model, out in ("svm", "named.html"), ("./svm", "saved.html"):
        assert (
            main(["report", "coded.csv", "--model", model, "--second-coder", "Other", "--folds=2", "--out", out]) == 0
        )
    named, saved = tables
    assert set(named["label"]) == set(named["Other"]) == {"ask", "tell", "urge"}
    assert set(saved["label"]) == set(saved["Other"]) == {"question", "tell", "urge"}


@pytest.mark.training
def test_the_default_model_is_trained_labels_and_is_scored_under_the_users_own_headers(flags, capsys):
    toy_turns(300).rename(columns=HEADERS).to_excel("mine.xlsx", index=False)
    truth = toy_turns(200, seed=1)
    new = truth.assign(Note="NA").rename(columns=HEADERS)
    new.loc[:9, "My Scheme"] = "ask"
    new.loc[150:, "My Scheme"] = ""
    new.to_csv("new.csv", index=False)

    assert main(["train", "mine.xlsx", "--out", "model", "--seed", "3", *COLUMNS, *flags]) == 0
    said = capsys.readouterr()
    assert "Saved the default model in model." in said.out and "joint" not in said.out + said.err
    model = dp.load_model("model")
    assert model.name == dp.make_model().name and model.settings.seed == 3 and not Path("model.checkpoint").exists()

    assert main(["label", "model", "new.csv", "--out", "out.csv", *COLUMNS]) == 0
    out = pd.read_csv("out.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(out.iloc[:, :-3], new)
    # The commonest code is right on 4 rows in 10 at most, and the misleading word on about half.
    assert truth["label"].value_counts(normalize=True).max() < 0.4
    assert (out["predicted_code"] == truth["label"]).mean() > 0.9
    assert out["probability"].between(1 / 3, 1).all()

    capsys.readouterr()
    assert main(["evaluate", "model", "new.csv", "--json", *COLUMNS]) == 0
    kappa = cohen_kappa_score(out["My Scheme"][:150], out["predicted_code"][:150])
    assert 0.8 < kappa < 1 and json.loads(capsys.readouterr().out)["kappa"] == pytest.approx(kappa)


def test_a_model_remembers_the_columns_that_it_learned_from(caplog):
    toy_turns(60).rename(columns=HEADERS).assign(Text="untranslated").to_csv("mine.csv", index=False)
    assert main(["train", "mine.csv", "--out", "model", "--model", "svm", *COLUMNS]) == 0
    assert main(["label", "model", "mine.csv", "--out", "named.csv", *COLUMNS]) == 0
    assert main(["label", "model", "mine.csv", "--out", "remembered.csv"]) == 0
    assert Path("remembered.csv").read_text() == Path("named.csv").read_text() and not caplog.records
    assert main(["evaluate", "model", "mine.csv"]) == 0
    assert [message[:55] for message in caplog.messages] == ["60 of these rows are from dialogues that the model lear"]

    toy_turns(60).to_csv("usual.csv", index=False)
    assert main(["label", "model", "usual.csv", "--out", "usual-coded.csv"]) == 0
    assert pd.read_csv("usual-coded.csv")["probability"].equals(pd.read_csv("named.csv")["probability"])
    assert "Not every sheet has the text column 'Said'" in caplog.text


def test_a_fit_whose_save_fails_can_be_resumed(flags, monkeypatch, capsys):
    toy_turns(40).to_csv("coded.csv", index=False)
    train, write = ["train", "coded.csv", "--out", "model", *flags, "--set", "rounds=2"], Checkpoint.write

    def write_and_block_the_folder(self, bundle):
        write(self, bundle)
        Path("model").write_text("in the way")

    monkeypatch.setattr(Checkpoint, "write", write_and_block_the_folder)
    assert main(train) == 1
    Path("model").unlink()
    assert main(train) == 0
    assert "Resuming after round 1" in capsys.readouterr().err and not Path("model.checkpoint").exists()


def test_demo_shows_scores_and_masks(flags, capsys):
    assert (
        main(
            [
                "demo",
                *flags,
                "--set",
                "rounds=1",
                "--set",
                "epochs=1",
                "--set",
                "masking=none",
                "--set",
                "mask_rate=0.2",
            ]
        )
        == 0
    )
    out = capsys.readouterr().out
    assert "model-written" in out and "148 utterances of group-4" in out and "Kappa" in out
    assert out.count("⟦") > 5 and "joint" not in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --out new", "missing.csv"),
        ("train empty.csv --out new", "empty"),
        ("train coded.csv --out new --label Code", "dialogue, speaker, text, label"),
        ("train uncoded.csv --out new", "no coded rows"),
        ("train one.csv --out new", "at least two codes"),
        ("train coded.csv --out new --val uncoded.csv", "validation table has no coded rows"),
        ("train coded.csv --out new --model dp-t5", "Did you mean 'dp-ft5'"),
        ("train coded.csv --out new --model defalt", "choices are: default, instant, ft5"),
        ("report coded.csv --model defalt", "choices are: default, instant, ft5"),
        ("train coded.csv --out new --set round=2", "Did you mean 'rounds'"),
        ("train coded.csv --out new --set name=2", "Unknown setting 'name'"),
        ("train coded.csv --out new --seed x", "seed cannot be 'x'"),
        ("train coded.csv --out new --device tpu", "no device 'tpu'"),
        ("train coded.csv --out model --backbone ./nowhere", "Cannot load the backbone"),
        ("train coded.csv --out coded.csv", "is a file"),
        ("train coded.csv --out .", "already holds files"),
        ("train coded.csv --out coded.csv/model", "Cannot write"),
        ("label model coded.csv --out coded.csv", "would overwrite the input"),
        ("label model . --out one.csv", "would overwrite the input"),
        ("label model coded.csv --out new.csv --text Said", "dialogue, speaker, text, label"),
        ("label model coded.csv --out one.csv", "may hold your work"),
        ("label ~nobody-at-all coded.csv --out ~new.csv", "no saved model"),
        ("train coded.csv --out ~nobody-at-all --backbone ~nor-this/a/b", "Cannot load the backbone"),
        pytest.param(f"train coded.csv --out {'x' * 300}", "too long", id="long name"),
        ("label model coded.csv --out new.pdf", ".xlsx"),
        ("label broken coded.csv --out new.csv", "damaged"),
        ("label later coded.csv --out new.csv", "needs a later release"),
        ("train coded.csv --out later", "needs a later release"),
        ("label nowhere coded.csv --out new.csv", "no saved model"),
        ("label coded.csv coded.csv --out new.csv", "no saved model"),
        ("evaluate model uncoded.csv", "no coded rows"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(command, message, saved, tmp_path, capsys):
    shutil.copytree(saved, "model")
    next(shutil.copytree(saved, tmp_path / "broken").glob("weights-*")).write_bytes(b"")
    description = shutil.copytree(saved, tmp_path / "later") / "model.json"
    description.write_text(description.read_text().replace('"options": {}', '"options": {"new_option": 1}'))
    (tmp_path / "empty.csv").touch()
    toy_turns(9).assign(label="").to_csv("uncoded.csv", index=False)
    toy_turns(9).assign(label="ask").to_csv("one.csv", index=False)

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = everything()
    capsys.readouterr()
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and everything() == before


def six_rounds(flags, out):
    toy_turns(60).to_csv("few.csv", index=False)
    return ["train", "few.csv", *flags, "--device", "cpu", "--set", "rounds=6", "--set", "patience=6", "--out", out]


def check_that_it_resumes_to_the_same_model(flags, capsys):
    capsys.readouterr()
    assert main(six_rounds(flags, "resumed")) == 0
    progress = capsys.readouterr().err
    assert "Resuming after round" in progress and "Round 2 " not in progress
    assert main(six_rounds(flags, "straight")) == 0
    resumed, straight = (dp.load_model(name).predict_proba(toy_turns(30, seed=1)) for name in ("resumed", "straight"))
    assert resumed.equals(straight)


@pytest.mark.slow
def test_with_no_hub_a_saved_model_labels_a_new_one_says_why_not_and_a_killed_fit_resumes(
    saved, dead_hub, flags, capsys
):
    """These share one process, since importing PyTorch is most of their cost."""
    label = ["label", str(saved), "coded.csv", "--out", "out.csv"]
    train = ["train", "coded.csv", "--out", "model", "--set", "preset=standard"]  # the toy talk is in no language
    command = in_turn(label, train, six_rounds(flags, "resumed"))
    messages = ""
    with subprocess.Popen(command, env=dead_hub, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            messages += line
            if "Round 2 " in line:
                process.kill()

    endings = [line[:8] for line in messages.splitlines() if line.startswith("status")]
    assert endings == ["status 0", "status 1"] and process.returncode != 0 and "Traceback" not in messages
    assert len(pd.read_csv("out.csv")["predicted_code"].dropna()) == 300
    assert "Cannot load the backbone 'google/flan-t5-small'" in messages
    check_that_it_resumes_to_the_same_model(flags, capsys)


@pytest.mark.slow
def test_a_fit_that_ctrl_c_stops_says_so_and_resumes(flags, monkeypatch, capsys, caplog):
    write, rounds = Checkpoint.write, []

    def write_and_interrupt_the_second(self, bundle):
        write(self, bundle)
        rounds.append(bundle)
        if len(rounds) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Checkpoint, "write", write_and_interrupt_the_second)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start out ignoring it
    try:
        assert main(six_rounds(flags, "resumed")) == 130
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert "dpmask: interrupted" in capsys.readouterr().err and "Run the same command again" in caplog.text
    check_that_it_resumes_to_the_same_model(flags, capsys)


@pytest.mark.slow
def test_a_file_that_a_plugin_leaves_open_is_written_when_the_sweep_exits(tmp_path):
    (tmp_path / "mine.py").write_text("log = open('log.txt', 'w')\ndef note(text): log.write(text)\nnote('loaded')\n")
    (tmp_path / "grid.yaml").write_text("data: sample\nmodels: hmm\nplugins: mine.py\n")
    subprocess.run([*DPMASK, "sweep", "grid.yaml", "--dry-run"], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "loaded"


def test_a_file_that_a_caller_of_main_leaves_open_is_written_when_it_exits(tmp_path):
    (tmp_path / "talk.csv").write_text("speaker,text\nAna,hello\n")
    program = "log = open('log.txt', 'w')\ndef note(text): log.write(text)\n"
    program += "from dpmask_nb.cli.main import main\nnote(f\"status {main(['inspect', 'talk.csv'])}\")\n"
    (tmp_path / "mine.py").write_text(program)
    subprocess.run([sys.executable, "-c", "import mine"], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "status 0"
