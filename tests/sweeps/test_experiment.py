"""The experiment notebook, through papermill."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from papermill import PapermillExecutionError
from papermill.cli import papermill as command
from sklearn.metrics import matthews_corrcoef

import dpmask_nb as dp
from dpmask_nb.analysis.statistics import tally, tally_scores
from dpmask_nb.sweeps.experiment import _scores, run_experiment

NOTEBOOK = Path(__file__).parents[2] / "nbs" / "experiments" / "run.ipynb"
RESULTS = Path(__file__).parents[2] / "grids" / "reduced" / "results"


@pytest.fixture
def papermill(no_kernel, tmp_path, monkeypatch):
    """papermill's command line, in a new folder."""
    monkeypatch.chdir(tmp_path)

    def run(**parameters):
        flags = [part for name, value in parameters.items() for part in ("-p", name, str(value))]
        command.main([str(NOTEBOOK), "executed.ipynb", "--log-level", "ERROR", *flags], standalone_mode=False)

    return run


@pytest.mark.slow
@pytest.mark.training
def test_a_run_of_the_real_backbone_writes_a_whole_result(papermill, tmp_path, device):
    fraction, rounds = (0.1, 1) if device == "cpu" else (1.0, 4)
    settings = json.dumps({"rounds": rounds, "device": device})
    papermill(corpus="sample", model="dp-ft5", fraction=fraction, seed=2, settings=settings)

    (path,) = (tmp_path / "results").glob("[!.]*")
    result, test = dp.read_result(path), dp.load_corpus("sample").test
    assert (result["model"], result["seed"], result["settings"]["rounds"]) == ("dp-ft5", 2, rounds)
    assert result["rows"]["train"] == round(301 * fraction) and result["hardware"]["device"] == device
    assert result["scores"]["mcc"] == pytest.approx(matthews_corrcoef(test["label"], result["predictions"]))
    assert device == "cpu" or result["scores"]["mcc"] > 0.15
    written = path.read_text() + (tmp_path / "executed.ipynb").read_text()
    assert not any(text in written for text in test["text"] if len(text) > 25)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"fracton": 0.5}, "Did you mean 'fraction'"),
        ({"corpus": "oassis"}, "Did you mean 'oasis'"),
        ({"corpus": "sample", "out": "mine.json"}, "may hold your work"),
    ],
)
def test_a_bad_parameter_stops_the_run(papermill, tmp_path, parameters, message):
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(PapermillExecutionError, match=message):
        papermill(**parameters)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["executed.ipynb", "mine.json"]
    assert (tmp_path / "mine.json").read_text() == "{}"


def test_a_result_is_replaced_only_by_the_same_run_and_only_if_unedited(tmp_path):
    def run(model="hmm", seed=0, **options):
        return run_experiment("sample", model, 0.3, seed, tmp_path / "run.json", {}, options)

    assert run()["scores"] == run()["scores"]
    for other in {"model": "svm"}, {"seed": 1}, {"leave_out": "dialogue", "fold": "group-1"}:
        with pytest.raises(dp.InputError, match="was made with another"):
            run(**other)
    (tmp_path / "run.json").write_text(noted := json.dumps(run() | {"note": "mine"}))
    with pytest.raises(dp.InputError, match="has been edited"):
        run()
    assert (tmp_path / "run.json").read_text() == noted


def test_a_coded_row_without_a_prediction_counts_as_wrong():
    scored = pd.DataFrame({"dialogue": "one", "label": ["ask", "tell", None, "tell", "ask"]})
    coded = pd.DataFrame({"predicted": [None, "tell", None, "ask", "ask"], "probability": [None, 1, None, 1, 1]})
    found = json.loads(json.dumps(_scores(scored, coded), allow_nan=False))
    assert (found["unread_rows"], found["scores"]["accuracy"]) == (1, 2 / 4)
    assert found["predictions"] == [None, "tell", None, "ask", "ask"]
    assert found["calibration_error"] == pytest.approx(1 / 3)
    with pytest.raises(dp.InputError, match="cannot read any"):
        _scores(scored, coded.assign(predicted=None))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["oasis", "swda", "mrda"])
def test_published_scores_follow_from_their_predictions(name, corpora):
    corpus, paths = dp.load_corpus(name), list(RESULTS.glob(f"{name}-*.json"))
    assert paths
    for result in map(dp.read_result, paths):
        scored = getattr(corpus, result["score_on"])
        assert tally_scores(result["confusions"]) == pytest.approx(result["scores"])
        if result.get("brief"):  # it keeps no predictions, but its confusions must still count each scored row once
            rows = Counter()
            for _, true, _, count in result["confusions"]:
                rows[true] += count
            assert rows == Counter(scored["label"].dropna())
        else:
            assert tally(scored, result["predictions"]) == result["confusions"]
