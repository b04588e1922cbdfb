"""Models under scikit-learn's own tools."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from model_cases import CASES, FEW, TEST, having, small_settings
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

import dpmask_nb as dp
from dpmask_nb.joint.settings import PRESETS
from dpmask_nb.models import registry
from dpmask_nb.training.toys import toy_sets

NUMBERS = {"ask": 10, "tell": 2, "urge": -1}  # in another order as text
X, Y, GROUPS = FEW.drop(columns="label"), FEW["label"].map(NUMBERS).to_numpy(), FEW["dialogue"]
FOLDS = GroupKFold(2)
V6 = Path(__file__).parents[1] / "fixtures" / "v6"


def svm(**settings):
    return dp.make_model("svm", progress=False, **settings)


@pytest.fixture(scope="module")
def numbered():
    return svm().fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_model_can_be_searched_pickled_and_saved(case, quick, backbones, tmp_path):
    settings = small_settings(case, quick, backbones) | having(case, {"rounds": 1, "epochs": 1})
    model = dp.make_model(case.split()[0], **settings)
    scoring = {"loss": "neg_log_loss", "accuracy": "accuracy"}
    search = GridSearchCV(model, {"seed": [1]}, cv=FOLDS, scoring=scoring, refit="loss", error_score="raise")
    best = search.fit(X[:40], Y[:40], groups=GROUPS[:40]).best_estimator_
    assert np.isfinite(search.best_score_) and best.settings.seed == 1 and not model.is_fitted
    assert best.classes_.tolist() == [-1, 2, 10]

    texts = TEST["text"].tolist()[:6]
    alone = np.vstack([best.predict_proba([text]) for text in texts])
    assert np.allclose(best.predict_proba(texts), alone, atol=1e-4)
    joblib.dump(best, tmp_path / "pickled")
    best.save(tmp_path / "saved")
    for again in joblib.load(tmp_path / "pickled"), dp.load_model(tmp_path / "saved", device=settings["device"]):
        assert np.allclose(again.predict_proba(TEST), best.predict_proba(TEST), atol=1e-4)
        assert again.predict(TEST).dtype == np.int64
    from_strings = clone(best).fit(X["text"].tolist()[:20], Y[:20])
    assert from_strings.score(texts, Y[:6]) == accuracy_score(Y[:6], from_strings.predict(texts))


@pytest.mark.parametrize("name", dp.list_models())
def test_parameters_survive_a_clone_and_a_round_trip(name):
    model = dp.make_model(name, seed=3)
    params = model.get_params()
    assert is_classifier(model) and params["seed"] == 3 and not hasattr(model, "classes_")
    assert clone(model).get_params() == pickle.loads(pickle.dumps(model)).get_params() == params
    assert clone(model).set_params(**params).identity() == model.identity()
    assert model.set_params(seed=np.int64(4)) is model and model.get_params() == params | {"seed": 4}
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("default", {"preset": "fast"}), ("instant", {"backbone": PRESETS["standard"]}), ("crf", {"rounds": 2})],
)
def test_setting_a_parameter_is_the_same_as_making_the_model_with_it(name, changes):
    changed, made = clone(dp.make_model(name)).set_params(**changes), dp.make_model(name, **changes)
    assert changed.get_params() == made.get_params() and type(changed) is type(made)


@pytest.mark.parametrize("given", [{}, {"max_mask_rate": 0.15, "batch_size": 16}, {"form": "text-to-text"}])
@pytest.mark.parametrize("changes", [{"mask_rate": 0.4}, {"form": "text-to-text"}, {"form": "encoder"}])
def test_in_a_clone_a_default_follows_its_cause_and_a_given_value_stays(given, changes):
    model, made = dp.make_model("dp-ft5", **given), dp.make_model("dp-ft5", **given | changes)
    assert model.clone(**changes).get_params() == clone(model).set_params(**changes).get_params() == made.get_params()


def test_a_default_follows_its_cause_in_a_loaded_model(quick, tmp_path):
    dp.make_model("dp-ft5", **quick | {"rounds": 1}).fit(FEW).save(tmp_path / "model")
    loaded = dp.load_model(tmp_path / "model")
    assert clone(loaded).get_params() == loaded.get_params()
    assert clone(loaded).set_params(mask_rate=0.4).settings.max_mask_rate == 0.4


def test_a_preset_takes_effect_when_every_setting_was_given():
    model = dp.make_model("default", **dp.make_model("default").get_params())
    assert model.set_params(preset="fast").settings.backbone == PRESETS["fast"]


def test_a_wrong_parameter_changes_nothing():
    model = svm()
    for wrong in {"seed": 1, "cots": 1}, {"seed": 1, "cost": -1}:
        with pytest.raises(dp.InputError, match="cost"):
            model.set_params(**wrong)
    assert model.get_params() == svm().get_params()


def test_new_parameters_wait_for_the_next_fit(numbered):
    model = svm().fit(X, Y).set_params(previous_turn=False)
    assert np.array_equal(model.predict_proba(TEST), numbered.predict_proba(TEST))
    assert model.fit(X, Y) is model
    assert np.array_equal(model.predict_proba(TEST), svm(previous_turn=False).fit(X, Y).predict_proba(TEST))


def test_cross_validation_gives_the_scores_of_a_loop_by_hand():
    expected = {"accuracy": [], "neg_log_loss": []}
    for train, test in FOLDS.split(X, Y, GROUPS):
        model = svm().fit(FEW.iloc[train])
        expected["accuracy"].append(accuracy_score(FEW["label"].iloc[test], model.predict(X.iloc[test])))
        expected["neg_log_loss"].append(-log_loss(FEW["label"].iloc[test], model.predict_proba(X.iloc[test])))
    found = cross_validate(svm(), X, Y, groups=GROUPS, cv=FOLDS, scoring=list(expected), error_score="raise")
    assert found["test_accuracy"] == pytest.approx(expected["accuracy"])
    assert found["test_neg_log_loss"] == pytest.approx(expected["neg_log_loss"], abs=0.01)
    assert cross_val_score(svm(), FEW, groups=GROUPS, cv=FOLDS) == pytest.approx(expected["accuracy"])


def test_a_fold_with_no_codes_says_what_to_do():
    with pytest.raises(dp.InputError, match="first drop the uncoded dialogues"):
        svm().fit(X, Y).score(X, [None] * len(X))


def test_two_classes_work_with_the_scorers_that_take_one_column():
    asks = Y == 10
    scores = cross_val_score(svm(), X, asks, groups=GROUPS, cv=FOLDS, scoring="roc_auc", error_score="raise")
    probabilities = cross_val_predict(svm(), X, asks, groups=GROUPS, cv=FOLDS, method="predict_proba")
    by_hand = [roc_auc_score(asks[test], probabilities[test, 1]) for _, test in FOLDS.split(X, Y, GROUPS)]
    assert scores == pytest.approx(by_hand, abs=0.01) and min(scores) > 0.8
    assert svm().fit(X, asks).predict(X).dtype == bool


class Shares:
    def __init__(self, seed, smoothing=0):
        self.smoothing = smoothing

    def fit(self, train, val):
        self.columns = list(train.columns)
        self.counts = train["label"].value_counts() + self.smoothing

    def predict_proba(self, turns):
        return pd.DataFrame([self.counts / self.counts.sum()] * len(turns))


@pytest.mark.slow
def test_a_search_on_two_processes_is_the_same_as_on_one(quick, monkeypatch):
    monkeypatch.setitem(registry.USER_MODELS, "shares", None)
    dp.add_model("shares", Shares)
    default = dp.make_model("default", **quick | {"rounds": 1})
    for model, grid in (default, {"epochs": [1, 2]}), (dp.make_model("shares"), {"smoothing": [0, 50]}):
        scores = []
        for jobs in 1, 2:
            search = GridSearchCV(model, grid, cv=FOLDS, scoring="neg_log_loss", n_jobs=jobs, error_score="raise")
            scores.append(search.fit(X, Y, groups=GROUPS).cv_results_["mean_test_score"])
        assert scores[0] == pytest.approx(scores[1], abs=1e-3) and scores[0][0] != scores[0][1]


def test_whole_numbers_come_back_in_their_own_order(numbered, tmp_path):
    numbered.save(tmp_path)
    from_table = svm().fit(FEW.assign(label=Y))
    assert from_table.predict_proba(TEST).columns.tolist() == np.unique(Y).tolist()
    for model in numbered, dp.load_model(tmp_path), from_table:
        probabilities, predicted = model.predict_proba(TEST), model.predict(TEST)
        assert model.classes_.tolist() == np.unique(Y).tolist()
        assert predicted.dtype == model.classes_.dtype == model.predict_table(TEST)["runner_up"].dtype == np.int64
        assert (model.classes_[np.asarray(probabilities).argmax(1)] == predicted).all()
        assert accuracy_score(TEST["label"].map(NUMBERS), predicted) > 0.8
    assert numbered.predict(TEST[:2].assign(codable=[False, True])).isna().tolist() == [True, False]
    assert svm().fit(X, Y.astype(str)).classes_.tolist() == ["-1", "10", "2"]


def test_the_rest_of_the_library_takes_a_model_of_numbers(numbered, quick, tmp_path):
    turns = TEST.assign(label=TEST["label"].map(NUMBERS))
    predicted = numbered.predict(turns)
    turns.drop(columns="label").to_csv(tmp_path / "talk.csv", index=False)
    dp.label_files(numbered, tmp_path / "talk.csv", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").filter(like="predicted").iloc[:, 0].tolist() == predicted.tolist()
    assert dp.evaluate(turns["label"], predicted)["accuracy"] == numbered.score(turns)
    explanation = dp.make_model("dp-ft5", **quick | {"rounds": 1, "epochs": 1}).fit(X[:20], Y[:20]).explain(TEST[:2])
    code = str(explanation.table["predicted"][0])
    assert code in repr(explanation) and code in explanation._repr_html_()


def test_a_version_6_model_predicts_its_numbers_as_it_did():
    model = dp.load_model(V6 / "model")
    expected = pd.read_csv(V6 / "expected.csv")
    assert json.loads((V6 / "model" / "model.json").read_bytes())["version"] == 6
    assert model.predict(expected["text"]).tolist() == expected["predicted"].tolist()
    assert np.allclose(model.predict_proba(expected["text"]), expected[["-1", "2", "10"]], atol=1e-4)


def test_no_column_of_the_rows_leaks_past_y(numbered, monkeypatch):
    wrong = FEW.assign(label=FEW["label"].shift(1), answer=Y)
    assert np.array_equal(svm().fit(wrong, y=Y).predict_proba(wrong), numbered.predict_proba(X))
    assert numbered.score(wrong, Y) == numbered.score(X, Y)
    with pytest.raises(dp.InputError, match="no coded rows"):
        svm().fit(FEW, [None] * len(FEW))
    monkeypatch.setitem(registry.USER_MODELS, "shares", None)
    dp.add_model("shares", Shares)
    assert dp.make_model("shares").fit(wrong, Y).own.columns == ["dialogue", "speaker", "text", "label"]


def test_labels_go_by_position_and_may_have_gaps(numbered):
    shuffled_index = pd.Series(Y, index=X.index[::-1])
    for labels in shuffled_index, shuffled_index.to_frame(), Y[:, None], Y.astype(np.float32), Y.tolist():
        assert np.array_equal(svm().fit(X, labels).predict_proba(TEST), numbered.predict_proba(TEST))
    gaps = [None if row % 7 == 0 else label for row, label in enumerate(Y)]
    assert svm().fit(X, gaps).classes_.tolist() == [-1, 2, 10]


def test_after_fit_with_y_the_first_probabilities_are_the_first_rows():
    model = svm().fit(X, np.unique(Y, return_inverse=True)[1])  # whose classes could pass for row numbers
    assert [np.argmax(row) for row in model.predict_proba(TEST)] == model.predict(TEST).tolist()
    assert model.predict_proba(TEST)[0].sum() == pytest.approx(1)


def test_several_codes_may_be_an_array():
    codes = [[label, "short"] if row % 2 else [label] for row, label in enumerate(FEW["label"])]
    from_arrays = svm().fit(X, pd.Series(map(np.array, codes)))
    assert from_arrays.classes_.tolist() == sorted({*FEW["label"], "short"})


def test_labels_that_do_not_fit_the_tables_are_refused_or_counted(caplog):
    with pytest.raises(dp.InputError, match="none of the codes in y"):
        svm().fit(X, Y, val=TEST)
    with pytest.raises(dp.InputError, match="one label for each row"):
        svm().fit(X, pd.get_dummies(Y))
    svm().fit(X.assign(codable=np.arange(len(X)) >= 7), Y)
    assert "7 label(s) are not learned" in caplog.text


def test_a_table_in_second_place_is_still_for_validation():
    by_position = svm().fit(FEW, TEST).history_["val_loss"]
    assert by_position.equals(svm().fit(train=FEW, val=TEST).history_["val_loss"])
    assert by_position.equals(svm().fit(X, FEW["label"], val=TEST).history_["val_loss"])
    assert not by_position.equals(svm().fit(FEW).history_["val_loss"])


def test_strings_stand_alone_also_in_a_pipeline():
    lower = FunctionTransformer(lambda texts: [text.lower() for text in texts])
    pipeline = make_pipeline(lower, svm()).fit(FEW["text"].str.upper().tolist(), Y)
    texts = TEST["text"].tolist()
    assert np.allclose(pipeline.predict_proba(texts)[::-1], pipeline.predict_proba(texts[::-1]))
    assert pipeline.score(texts, TEST["label"].map(NUMBERS)) > 0.8
    assert pipeline[-1].predict(TEST["text"][5:9]).index.tolist() == [5, 6, 7, 8] and pipeline[-1].predict([]).empty


def test_several_codes_are_given_as_lists():
    turns = toy_sets(100)
    lists = turns["label"].str.split("; ").tolist()
    model = svm().fit(turns, lists)
    assert model.predict(turns).equals(svm().fit(turns).predict(turns))
    assert model.score(turns, lists) == (model.predict(turns) == turns["label"]).mean()


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X, Y[1:], "100 rows but 99 labels"),
        (X, Y / 4, "text or a whole number"),
        (X, np.eye(3)[Y % 3], "one label for each row"),
        (X, "label", "one label for each row"),
        ("lesson.csv", None, "Use read_turns"),
        ([1, 2], [0, 1], "list of strings"),
        (["why", "yeah"], None, "has no codes"),
    ],
)
def test_wrong_input_is_named(rows, labels, message):
    with pytest.raises(dp.InputError, match=message):
        svm().fit(rows, labels)


def test_numbers_are_refused_beside_a_codebook_of_names(quick):
    model = dp.make_model("instant", backbone=quick["backbone"], codebook={"ask": "who why", "tell": "saw"})
    with pytest.raises(dp.InputError, match="codebook"):
        model.fit(X, Y)
