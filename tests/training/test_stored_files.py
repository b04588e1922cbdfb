"""Files stored by earlier releases still open, whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dpmask_nb as dp
from dpmask_nb.sweeps.plans import Plan
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.storage import read_bundle, unnest

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
TURNS = dp.read_turns(V1 / "turns.csv")


def saved(folder):
    return json.loads((V1 / folder / "model" / "model.json").read_text())["state"]


def settings_that_remain(folder):
    return {key: value for key, value in saved(folder)["settings"].items() if key not in ("chain_pace", "uncoded")}


@pytest.mark.parametrize("folder", [".", "joint"])
def test_a_version_1_model_predicts_and_explains_as_it_did(folder):
    model = dp.load_model(V1 / folder / "model", device="cpu")
    expected = pd.read_csv(V1 / folder / "expected.csv", index_col=0)
    pd.testing.assert_frame_equal(model.predict_proba(TURNS[40:]), expected.drop(columns="masked"), atol=1e-4)
    assert model.explain(TURNS[40:]).table["text"].tolist() == expected["masked"].tolist()


def test_a_version_1_crf_asn_model_predicts_as_it_did():
    model = dp.load_model(V1 / "crf-asn" / "model", device="cpu")
    expected = pd.read_csv(V1 / "crf-asn" / "expected.csv", index_col=0)
    pd.testing.assert_frame_equal(model.predict_proba(TURNS[40:]), expected.drop(columns="path"), atol=1e-4)
    assert model.predict(TURNS[40:]).tolist() == expected["path"].tolist()


@pytest.mark.parametrize("folder", [".", "crf-asn", "joint"])
def test_a_version_1_model_keeps_its_settings_and_history(folder):
    model = dp.load_model(V1 / folder / "model", device="cpu")
    assert model.history_.to_dict("list") == saved(folder)["history"]
    assert model.settings.model_dump().items() >= settings_that_remain(folder).items()


def test_a_version_1_dp_ft5_still_says_that_it_kept_its_best_round():
    assert "stop_on" not in saved(".")["settings"]
    assert dp.load_model(V1 / "model", device="cpu").settings.stop_on == "mcc"


@pytest.mark.parametrize(("name", "folder"), [("dp-ft5", "."), ("crf-asn", "crf-asn")])
def test_a_version_1_checkpoint_resumes_and_ends_as_the_whole_fit_did(name, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    model = dp.make_model(name, **settings_that_remain(folder), device="cpu")
    model.fit(TURNS[:40], TURNS[40:], checkpoint=f"{folder}/checkpoint")
    assert "Resuming after round 2" in capsys.readouterr().err
    expected = pd.DataFrame(saved(folder)["history"]).filter(["updates", "mask_rate", "train_loss", "val_loss"])
    pd.testing.assert_frame_equal(model.history_[expected.columns], expected, atol=1e-3)


def test_a_version_1_checkpoint_of_dp_ft5_resumes_with_the_defaults_that_it_began_with(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    then = settings_that_remain(".")
    assert (then.pop("max_mask_rate"), then.pop("masked_validation")) == (0.3, True)
    model = dp.make_model("dp-ft5", **then, device="cpu").fit(TURNS[:40], TURNS[40:], checkpoint="checkpoint")
    assert "It goes on with max_mask_rate=0.3, masked_validation=True, stop_on=mcc" in caplog.text
    assert model.history_["val_loss"].tolist() == pytest.approx(saved(".")["history"]["val_loss"], abs=1e-3)


def test_a_fit_begun_today_with_the_old_defaults_is_not_taken_for_an_old_one(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "remove", lambda self: None)  # as if each fit had been killed in its last round
    settings = quick | {"rounds": 2}
    old_defaults = {"max_mask_rate": 0.3, "masked_validation": True, "stop_on": "mcc"}
    dp.make_model("dp-ft5", **settings, **old_defaults).fit(TURNS, checkpoint=tmp_path)
    model = dp.make_model("dp-ft5", **settings).fit(TURNS, checkpoint=tmp_path)
    assert model.settings.stop_on == "auto" and len(list(tmp_path.glob("fit-*"))) == 2


def test_a_checkpoint_from_the_middle_of_self_training_ends_with_the_weights_that_it_has(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    stored = read_bundle(next(Path("joint/checkpoint").glob("fit-*")), "checkpoint")
    model = dp.make_model("default", **settings_that_remain("joint"), device="cpu")
    model.fit(TURNS[:40].assign(label=TURNS["label"][:30]), TURNS[40:], checkpoint="joint/checkpoint")
    assert "An earlier release began this fit" in caplog.text
    assert model.history_["val_loss"].tolist() == [row["val_loss"] for row in stored.state["history"]]
    model.save("finished")
    weights = read_bundle("finished", "model").tensors
    assert all(weights[name].equal(tensor) for name, tensor in unnest(stored.tensors, "best").items())


def test_a_model_and_a_checkpoint_of_recipe_2_keep_to_64_tokens_and_no_sliding_window(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(V1 / "joint-long-turns", tmp_path / "fit"))
    turns, expected = dp.read_turns("turns.csv"), pd.read_csv("expected.csv", index_col=0)
    settings = {"backbone": "backbone", "rounds": 3, "epochs": 1, "learning_rate": 0.01, "precision": "fp32"}
    resumed = dp.make_model("default", **settings, device="cpu").fit(turns[:18], turns[18:], checkpoint="checkpoint")
    assert "Resuming after round 2" in capsys.readouterr().err and resumed.settings.max_tokens == 64
    loaded = dp.load_model("model", device="cpu")
    for model in loaded, resumed:
        pd.testing.assert_frame_equal(model.predict_proba(turns)[:6], expected.drop(columns="masked"), atol=1e-4)
    assert loaded.explain(turns).table["text"][:6].tolist() == expected["masked"].tolist()


def test_a_model_of_recipe_3_reads_long_turns_as_it_did():
    folder, turns = V1 / "kinds" / "joint-recipe-3", dp.read_turns(V1 / "joint-long-turns" / "turns.csv")
    expected = pd.read_csv(folder / "expected-long-turns.csv", index_col=0)
    model = dp.load_model(folder / "model", device="cpu")
    pd.testing.assert_frame_equal(model.predict_proba(turns[:6]), expected, atol=1e-4)


@pytest.mark.parametrize("case", sorted(path.name for path in (V1 / "kinds").iterdir() if (path / "model").is_dir()))
def test_a_version_1_model_of_each_other_kind_predicts_as_it_did(case):
    where = {"backbone": V1 / "kinds" / "llama-backbone"} if "llama" in case else {}
    model = dp.load_model(V1 / "kinds" / case / "model", device="cpu", **where)
    expected = pd.read_csv(V1 / "kinds" / case / "expected.csv", index_col=0)
    pd.testing.assert_frame_equal(model.predict_proba(TURNS[40:]), expected, atol=1e-3)


def test_a_version_3_model_predicts_as_it_did():
    model = dp.load_model(V1.with_name("v3") / "model", device="cpu")
    expected = pd.read_csv(V1.with_name("v3") / "expected.csv", index_col=0)
    pd.testing.assert_frame_equal(model.predict_proba(TURNS[40:]), expected, atol=1e-4)


def test_a_version_4_model_predicts_as_it_did_and_is_still_unchecked():
    model = dp.load_model(V1.with_name("v4") / "model", device="cpu")
    expected = pd.read_csv(V1.with_name("v4") / "expected.csv", index_col=0)
    pd.testing.assert_frame_equal(model.predict_proba(TURNS[40:]), expected, atol=1e-4)
    assert model.is_unchecked and model.descriptions["ask"] == ("who why", ("where",))


def test_a_run_keeps_its_name_so_that_a_results_folder_stays_finished(tmp_path):
    shutil.copy(V1 / "turns.csv", tmp_path)
    shutil.copytree(V1 / "sweep", tmp_path, dirs_exist_ok=True)
    results = dp.load_results(tmp_path / "grid.yaml")
    assert len(results) == len(list((V1 / "sweep" / "results").iterdir())) > 1
    assert results["mcc"].sort_values().tolist() == sorted(dp.load_results(tmp_path / "results")["mcc"])


def test_a_grid_that_reads_turns_as_release_0_1_did_finds_the_runs_that_it_made(tmp_path):
    settings = "{dialogue_weights: false, max_tokens: 64, name_emoji: false, sliding_window: false}"
    (tmp_path / "grid.yaml").write_text(f"{{data: sample, models: default, settings: {settings}}}")
    assert [run.name for run in Plan(tmp_path / "grid.yaml").runs()] == ["sample-1-joint-0-c730cfe1c57d"]


@pytest.mark.parametrize(
    "model", [*sorted(V1.glob("kinds/joint*/model")), V1 / "joint" / "model"], ids=lambda path: path.parent.name
)
def test_a_migrated_model_is_saved_and_loaded_again_unchanged(model, tmp_path):
    migrated = dp.load_model(model, device="cpu")
    migrated.save(tmp_path / "again")
    assert dp.load_model(tmp_path / "again", device="cpu").digest() == migrated.digest()


def test_a_version_1_result_opens_whole():
    result = dp.read_result(V1 / "result.json")
    assert result.items() >= json.loads((V1 / "result.json").read_text()).items()
    assert dp.load_results(V1)[["split", "mcc"]].to_numpy().tolist() == [["test", result["scores"]["mcc"]]]
    assert dp.evaluate(dp.load_corpus("sample").test["label"], result["predictions"]) == pytest.approx(result["scores"])
