"""A model's card, and loading from a hub that the tests serve themselves."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard, constants
from model_cases import FEW, TEST, having, small_settings
from safetensors.torch import load_file
from sklearn.feature_extraction.text import HashingVectorizer

import dpmask_nb as dp
from dpmask_nb.models.registry import BUILT_IN

COMMIT = "a" * 40


def svm():
    return dp.make_model("svm", progress=False)


@pytest.fixture(scope="module")
def model():
    return svm().fit(FEW, TEST)


def card_of(folder):
    return (folder / "README.md").read_text("utf-8")


def test_the_card_has_the_codes_and_the_scores(model, tmp_path):
    model.save(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.library_name == "dpmask-nb" and all(f"- `{code}`" in card.text for code in ["ask", "tell", "urge"])
    assert f"| MCC | {dp.evaluate(TEST['label'], model.predict(TEST))['mcc']:.3f} |" in card.text


def test_the_card_names_nothing_of_the_transcripts(quick, tmp_path):
    talk = FEW.assign(speaker=FEW["speaker"].map({"A": "Okonkwo", "B": "Pemberton"}), text=FEW["text"] + " quokka")
    talk.drop(columns="dialogue").rename(columns={"label": "Yevgenia"}).to_csv(tmp_path / "zanzibar.csv", index=False)
    (tmp_path / "book.csv").write_text("Code,Definition,Examples\nask,wombat,numbat\ntell,b,c\nurge,d,e\n")
    reading = {"label": "Yevgenia", "only_speakers": "Okonkwo", "codebook": tmp_path / "book.csv"}
    turns = dp.read_turns(tmp_path / "zanzibar.csv", **reading)
    dp.make_model("instant", backbone=quick["backbone"], progress=False).fit(turns, save_to=tmp_path / "model")
    card, index = card_of(tmp_path / "model"), (tmp_path / "model" / "model.json").read_text("utf-8")
    stored = ["Okonkwo", "Yevgenia", "wombat", "numbat"]
    assert all(word in index for word in stored) and "has the codebook as plain text" in card
    assert [word for word in [*stored, quick["backbone"], "Pemberton", "quokka", "zanzibar"] if word in card] == []


def test_a_code_is_never_markup_on_the_card(tmp_path):
    svm().fit(FEW.replace({"label": {"ask": "<b>`x`</b>\n# y"}})).save(tmp_path)
    assert "- `` <b>`x`</b> # y ``\n" in card_of(tmp_path)


def test_a_later_save_replaces_the_card_unless_it_was_edited(model, tmp_path, caplog):
    svm().fit(FEW).save(tmp_path)
    first = card_of(tmp_path)
    model.save(tmp_path)
    assert card_of(tmp_path) != first
    (tmp_path / "README.md").write_text(mine := first + "Coded in spring.\n", encoding="utf-8")
    model.save(tmp_path)
    assert card_of(tmp_path) == mine and "is your own" in caplog.text


def test_a_folder_with_only_a_readme_of_the_users_is_left_alone(model, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(dp.InputError, match="already holds files"):
        model.save(tmp_path)


def test_a_model_among_the_transcripts_is_not_read_as_talk(model, tmp_path):
    FEW.to_csv(tmp_path / "lesson.csv", index=False)
    model.save(tmp_path / "model")
    assert dp.read_turns(tmp_path)["text"].tolist() == FEW["text"].tolist()


def test_a_word_list_undoes_the_hashes_of_an_svm(model, tmp_path):
    model.save(tmp_path)
    size = json.loads((tmp_path / "model.json").read_bytes())["state"]["blocks"][0]
    kept = set(load_file(next(tmp_path.glob("weights-*")))["reader.kept"][:size].tolist())
    guesses = ["who", "quokka"]
    hashes = HashingVectorizer(analyzer=lambda word: [word], n_features=2**22).transform(guesses).indices
    assert [number in kept for number in hashes] == [True, False] and "They store words" in card_of(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(BUILT_IN))
def test_the_card_says_which_models_store_words(name, quick, backbones, tmp_path):
    """Another word in the training text must change nothing but trained weights, unless the card says so."""
    settings = small_settings(name, quick, backbones) | having(name, {"rounds": 1, "epochs": 1})
    stored = []
    for word in "who", "quokka":
        turns = FEW[:30].assign(text=FEW["text"][:30].str.replace("who", word))
        dp.make_model(name, **settings).fit(turns, TEST[:10], save_to=tmp_path / word)
        index = json.loads((tmp_path / word / "model.json").read_bytes())
        by_training = ("history", "calibration", "tags")  # scores, a temperature and parts of speech
        state = {key: value for key, value in index["state"].items() if key not in by_training}
        documents = {part: file["sha256"] for part, file in index["files"].items() if part not in ("seen", "weights")}
        tensors = load_file(next((tmp_path / word).glob("weights-*")))
        whole_numbers = {key: tensor.tolist() for key, tensor in tensors.items() if not tensor.is_floating_point()}
        stored.append([state, documents, whole_numbers])
    stores_words = name in ("svm", "crf", "hmm", "drlm")
    assert (stored[0] != stored[1]) == ("They store words" in card_of(tmp_path / "who")) == stores_words


@pytest.mark.slow
def test_the_card_says_that_a_file_of_vectors_leaves_words(tmp_path):
    (tmp_path / "vectors.txt").write_text("who 1 0\nsaw 0 1\n")
    model = dp.make_model("cnn", vectors=tmp_path / "vectors.txt", rounds=1, epochs=1, progress=False)
    model.fit(FEW[:30], save_to=tmp_path / "model")
    assert "rarer words of the file of vectors" in card_of(tmp_path / "model")


@pytest.fixture
def cached(model, tmp_path, monkeypatch):
    """The folder of lab/moves in a hub cache, with the network off."""
    repository = tmp_path / "cache" / "models--lab--moves"
    model.save(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return repository / "snapshots" / COMMIT


def test_a_hub_id_opens_from_the_cache_unless_a_folder_has_its_name(model, cached):
    assert dp.load_model("lab/moves").predict_proba(TEST).equals(model.predict_proba(TEST))
    assert dp.load_model("lab/moves", revision=COMMIT).labels_ == model.labels_
    svm().fit(FEW.replace({"label": {"ask": "query"}})).save("lab/moves")
    assert "query" in dp.load_model("lab/moves").labels_


def test_a_missing_model_names_both_places(cached):
    with pytest.raises(dp.InputError, match=r"no saved model in a folder lab/other.*Hugging Face hub"):
        dp.load_model("lab/other")


def test_a_folder_that_hides_a_hub_id_is_named(cached, tmp_path):
    (tmp_path / "lab").mkdir()
    with pytest.raises(dp.InputError, match="not looked for on the Hugging Face hub, because there is a folder lab"):
        dp.load_model("lab/moves")


@pytest.mark.parametrize("name", ["model.py", "../weights.safetensors"])
def test_only_the_files_of_a_model_are_fetched(cached, name):
    index = json.loads((cached / "model.json").read_bytes())
    index["files"]["weights"]["name"] = name
    (cached / "model.json").write_text(json.dumps(index))
    with pytest.raises(dp.InputError, match="no part of a model"):
        dp.load_model("lab/moves")


@pytest.mark.slow
def test_a_download_takes_only_the_models_own_files_from_one_commit(model, tmp_path):
    repository = tmp_path / "repository"
    model.save(repository)
    own = {path.name for path in repository.iterdir()} - {"README.md"}
    (repository / "modeling.py").write_text("open('ran', 'w')")
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            path = repository / self.path.rpartition("/")[2]
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    program = "import dpmask_nb as dp; print(dp.load_model('lab/moves').predict(['who why']).tolist())"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
        server.shutdown()
    assert run.stdout.decode().strip() == str(model.predict(["who why"]).tolist()), run.stderr.decode()
    parts = {f"/lab/moves/resolve/{COMMIT}/{name}" for name in own - {"model.json"}}
    assert set(asked) == parts | {"/lab/moves/resolve/main/model.json"} and not (tmp_path / "ran").exists()
