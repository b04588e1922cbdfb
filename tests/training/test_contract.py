"""What every named model must do in its own way. `test_model.py` has what they all share."""

import numpy as np
import pandas as pd
import pytest
import torch
from model_cases import AWKWARD, CASES, FEW, FEWER, LIKE_BERT, TEST, TRAIN, VAL, having, small_settings
from sklearn.metrics import accuracy_score

import dpmask_nb as dp
from dpmask_nb.masking.explanations import ExplainableModel
from dpmask_nb.masking.model import MaskingModel
from dpmask_nb.models.registry import BUILT_IN
from dpmask_nb.sequence.model import ConversationModel
from dpmask_nb.training.checkpoints import Checkpoint

pytestmark = pytest.mark.training


def marks_of(case):
    """A decoder takes far longer to train than the same method's other cases, which stay in the quick tier."""
    is_slow = "text-to-text" in case or case in ("r-llama", "dp-llama")
    return [pytest.mark.xdist_group(case), *[pytest.mark.slow] * is_slow]


@pytest.fixture(scope="module", params=[pytest.param(case, marks=marks_of(case)) for case in CASES])
def case(request):
    return request.param


@pytest.fixture(scope="module")
def name(case):
    return case.split()[0]


@pytest.fixture(scope="module")
def quick(case, quick, backbones):
    return small_settings(case, quick, backbones)


@pytest.fixture(scope="module")
def model(name, quick):
    return dp.make_model(name, **quick).fit(FEW, VAL)


@pytest.fixture(scope="module")
def brief(case, name, quick):
    """For the tests that need several updates in each round, but not a good fit."""
    masks = isinstance(dp.make_model(name), MaskingModel)
    usual = {key: value for key, value in quick.items() if key != "batch_size" or masks}
    return usual | having(case, {"epochs": min(quick.get("epochs", 1), 2)})


def same(first, second, device):
    """Exactly on a CPU. A GPU adds in any order."""
    pd.testing.assert_frame_equal(first, second, check_exact=device == "cpu", atol=0.05)


@pytest.mark.slow
def test_learns_on_the_device_asked_for(case, name, quick, device):
    longer = having(
        case, {"context": 0, "previous_turn": False, "order": 1, "rounds": 4, "epochs": max(quick.get("epochs", 1), 3)}
    )
    model = dp.make_model(name, **quick | longer).fit(TRAIN, VAL)
    assert accuracy_score(TEST["label"], model.predict(TEST)) > 0.9  # the lures alone give 0.5
    networks = [part for part in vars(model).values() if isinstance(part, torch.nn.Module)]
    assert {weight.device.type for network in networks for weight in network.parameters()} == {device}


def test_probabilities_agree_with_predictions_and_keep_the_index(model):
    turns = TEST.set_axis([7] * 30 + list(range(100, 70, -1)))
    probabilities, predicted = model.predict_proba(turns), model.predict(turns)
    assert list(probabilities.columns) == ["ask", "tell", "urge"]
    assert probabilities.index.equals(turns.index) and predicted.index.equals(turns.index)
    assert np.allclose(probabilities.sum(axis=1), 1)
    # Viterbi's best path may leave out a row's likeliest code, but only in a close call.
    uses_viterbi = isinstance(model, ConversationModel) and hasattr(model, "transitions_")
    clear = probabilities.max(axis=1) > (0.7 if uses_viterbi else 0)
    assert clear.mean() > 0.5 and probabilities.idxmax(axis=1)[clear].tolist() == predicted[clear].tolist()


def test_explanations_follow_the_predictions(model, tmp_path, device):
    if not isinstance(model, ExplainableModel):
        with pytest.raises(dp.InputError, match="no masks to show"):
            model.explain(TEST)
        return
    turns = TEST.set_axis([7] * 30 + list(range(100, 70, -1)))
    assert model.explain(turns).table["predicted"].tolist() == model.predict(turns).tolist()
    assert model.explain(TEST.assign(codable=np.arange(60) % 2 == 1)).table.index.tolist() == TEST.index[1::2].tolist()
    assert len(model.explain(TEST[:0]).table) == 0 and len(model.explain(AWKWARD).table) == len(AWKWARD)
    model.save(tmp_path / "model")
    assert dp.load_model(tmp_path / "model", device=device).explain(TEST).table.equals(model.explain(TEST).table)


def test_speakers_names_do_not_matter_but_changes_of_speaker_do(model):
    expected = model.predict_proba(TEST)
    assert model.predict_proba(TEST.assign(speaker=TEST["speaker"].map({"A": "who", "B": "hurry"}))).equals(expected)
    assert not model.predict_proba(TEST.assign(speaker="A")).equals(expected)


def test_a_dialogue_is_coded_the_same_alone_or_among_others(model):
    interleaved = TEST.iloc[np.argsort(np.arange(len(TEST)) % 10, kind="stable")]
    alone = model.predict_proba(TEST[20:30])
    pd.testing.assert_frame_equal(model.predict_proba(interleaved).loc[alone.index], alone, atol=1e-5)


def test_rows_that_are_not_codable_give_context_only(model):
    codable = np.arange(len(TEST)) % 2 == 1
    partial = TEST.assign(codable=codable)
    assert model.predict(partial).notna().tolist() == codable.tolist()
    pd.testing.assert_frame_equal(model.predict_proba(partial)[codable], model.predict_proba(TEST)[codable], atol=1e-5)
    assert model.predict(TEST.assign(codable=False)).isna().all()


def test_rows_that_the_backbone_cannot_spell_are_left_uncoded_and_counted(model, quick, caplog):
    turns = TEST[:5].assign(text=["who saw bees", "蜂が死んだ", "who saw 王小明 🙂", "Почему пчёлы умирают", "👍"])
    unreadable = np.array([False, True, False, True, False])
    assert model.predict(turns).isna().tolist() == unreadable.tolist()
    assert "2 row(s) are left uncoded" in caplog.text
    assert model.predict_proba(turns).isna().all(axis=1).tolist() == unreadable.tolist()


def test_the_seed_decides_the_model(case, name, brief, device):
    def fit(seed):
        settings = brief | having(case, {"rounds": 1, "epochs": 1})
        return dp.make_model(name, **settings, seed=seed).fit(FEWER[:20], VAL[:10]).predict_proba(TEST[:10])

    first = fit(seed=0)
    torch.manual_seed(123)
    before = torch.get_rng_state()
    again = fit(seed=0)
    assert torch.equal(torch.get_rng_state(), before)
    same(again, first, device)
    assert fit(seed=1).equals(first) == ("rounds" not in brief)  # solved in one step


def test_saving_and_loading_changes_nothing(model, tmp_path, device):
    model.save(tmp_path / "model")
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors", ".md"}
    loaded = dp.load_model(tmp_path / "model", device=device)
    assert loaded.predict_proba(TEST).equals(model.predict_proba(TEST))
    assert loaded.history_.equals(model.history_)
    assert loaded.settings.model_dump() == model.settings.model_dump()
    on_cpu = dp.load_model(tmp_path / "model", device="cpu")
    pd.testing.assert_frame_equal(on_cpu.predict_proba(TEST), model.predict_proba(TEST), atol=1e-4)


def test_an_interrupted_fit_resumes_and_ends_the_same(name, brief, device, tmp_path, monkeypatch, capsys):
    if "rounds" not in brief:
        pytest.skip("it is trained in one step")
    whole = dp.make_model(name, **brief).fit(FEWER, VAL[:10])
    write = Checkpoint.write

    def write_then_interrupt(self, bundle):
        write(self, bundle)
        if len(bundle.state["history"]) == 2 and self.folder.parent.name == "checkpoint":  # not dp-llama's masker
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        dp.make_model(name, **brief).fit(FEWER, VAL[:10], checkpoint=tmp_path / "checkpoint")
    resumed = dp.make_model(name, **brief | {"progress": True}).fit(FEWER, VAL[:10], checkpoint=tmp_path / "checkpoint")
    assert "Resuming after round 2" in capsys.readouterr().err
    same(resumed.history_.drop(columns="seconds"), whole.history_.drop(columns="seconds"), device)
    same(resumed.predict_proba(TEST), whole.predict_proba(TEST), device)
    assert not list(tmp_path.iterdir())


def test_awkward_rows_and_codes_work(case, name, quick):
    train = pd.concat([TRAIN[:20], AWKWARD, TRAIN[40:41].assign(label="once"), TRAIN[41:50].assign(label=None)])
    model = dp.make_model(name, **quick | having(case, {"rounds": 1, "epochs": 1})).fit(
        train, VAL.replace({"label": {"ask": "only in val"}})
    )
    assert model.labels_ == ["None", "ask", "once", "tell", "urge"]
    assert np.allclose(model.predict_proba(AWKWARD).sum(axis=1), 1)


@pytest.mark.parametrize("text", [["who", "saw"], ["who", ""]])
def test_two_rows_are_enough(case, name, quick, text, caplog):
    turns = pd.DataFrame({"text": text, "label": ["a", "b"]})
    model = dp.make_model(name, **quick | having(case, {"rounds": 2, "epochs": 1})).fit(turns)
    assert model.labels_ == ["a", "b"] and np.isfinite(model.predict_proba(turns)).all(axis=None)
    assert "none can be held out" in caplog.text


def test_training_rows_in_another_script_get_one_notice_or_are_refused(case, name, quick, caplog):
    model = dp.make_model(name, **quick | having(case, {"rounds": 1, "epochs": 1}))
    model.fit(FEWER.assign(text=FEWER["text"].mask(FEWER.index % 4 == 0, "为什么蜜蜂死了")), VAL)
    notice = "cannot read 10 of these 40 rows" if "backbone" in quick else ""  # the others have no vocabulary to lack
    assert notice in caplog.text and len(caplog.records) == bool(notice)
    if "backbone" in quick:
        with pytest.raises(dp.InputError, match="cannot read 100% of the coded rows"):
            model.fit(FEWER.assign(text="为什么蜜蜂死了"))


@pytest.mark.parametrize("name", LIKE_BERT)
def test_roberta_is_bert_with_another_backbone(name):
    roberta, bert = BUILT_IN[name], BUILT_IN["bert"]
    assert (roberta.build.func, roberta.build.keywords) == (bert.build.func, bert.build.keywords)
    assert roberta.settings is bert.settings and roberta.defaults.keys() <= {"backbone", "learning_rate"}
    assert dp.make_model(name).settings.backbone == f"FacebookAI/{name}"
