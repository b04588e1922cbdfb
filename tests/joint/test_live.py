"""A live session against prediction on the whole dialogue."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from model_cases import FEW, TEXTS, small_settings
from torch.utils.flop_counter import FlopCounterMode

import dpmask_nb as dp
from dpmask_nb.joint.prediction import WINDOW_ROWS
from dpmask_nb.training.toys import toy_sets, toy_turns


def dialogue(rows, awkward=True):
    """Three speakers, with turns of many lengths."""
    turns = toy_turns(rows, seed=5).assign(dialogue="one")
    rng = np.random.default_rng(0)
    turns["speaker"] = rng.choice(["A", "B", "C"], rows)
    if awkward:
        odd = [text[:1500] for text in TEXTS if text is not None] + ["Почему пчёлы умирают"]
        odd += [" ".join(turns["text"][:count]) for count in (5, 10, 11, 40)]
        turns.loc[rng.choice(rows, len(odd), replace=False), "text"] = odd
    return turns


def check_agrees(model, turns):
    session = dp.live_session(model)
    table, probabilities = model.predict_table(turns), model.predict_proba(turns)
    if isinstance(probabilities, np.ndarray):  # after fit(X, y)
        probabilities = pd.DataFrame(probabilities, turns.index, model.classes_)
    for row, said in turns.iterrows():
        code = session.add(said["text"], said["speaker"])
        if pd.isna(table["predicted"][row]):
            assert code is None and session.probabilities is None
            continue
        assert code == table["predicted"][row]
        assert session.probability == pytest.approx(table["probability"][row], abs=1e-4)
        assert session.probabilities.index.tolist() == probabilities.columns.tolist()
        assert np.allclose(session.probabilities, probabilities.loc[row], atol=1e-4), row


def shaken(model):
    """`model`, with weights that make every part of it matter, and codes that tend to last."""
    network = model.network_
    with torch.no_grad():
        for part in network.nearness, network.cues, network.pooling, network.token_head, network.chain:
            for weight in part.parameters():
                weight += 0.3 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    return model


@pytest.fixture(scope="module")
def live(quick):
    return quick | {"look_ahead": False, "rounds": 1}


@pytest.fixture(scope="module")
def model(live):
    return shaken(dp.make_model("default", **live).fit(FEW))


def test_it_agrees_on_short_long_and_awkward_turns(model):
    check_agrees(model, dialogue(60))


def test_it_agrees_on_several_codes_and_speakers_outside_the_scope(live):
    turns = toy_sets(100)
    model = dp.make_model("default", **live).fit(turns.assign(codable=turns["speaker"] == "A"))
    assert model.has_several_codes and model.scope
    check_agrees(shaken(model), dialogue(30))
    with pytest.raises(dp.InputError, match="give each utterance its speaker"):
        dp.live_session(model).add("who saw")


@pytest.mark.slow
def test_it_agrees_past_the_windows_of_a_very_long_dialogue(live):
    model = dp.make_model("default", **live).fit(FEW)
    with torch.no_grad():  # so that rows before a window would still matter
        model.network_.chain.transitions += 60 * torch.eye(3)
        model.network_.head.weight *= 0.1
    check_agrees(model, dialogue(WINDOW_ROWS + 100))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert"])
def test_it_agrees_on_other_backbones(kind, live, tmp_path):
    folder = shutil.copytree(live["backbone"], tmp_path / kind)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    words = {"vocab_size": 100, "pad_token_id": 0, "initializer_range": 0.2}
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes, **words)).save_pretrained(
        folder
    )
    check_agrees(shaken(dp.make_model("default", **live | {"backbone": folder}).fit(FEW)), dialogue(60))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("instant", {"look_ahead": False}),
        ("joint", {"look_ahead": False, "max_tokens": 20}),
        ("svm", {}),
        ("dp-ft5", {"context": 2}),
        ("bert-bilstm", {}),
        ("llama", {}),
    ],
)
def test_other_models_agree_after_saving_and_with_numbers_for_codes(name, settings, quick, backbones, tmp_path):
    model = dp.make_model(name, **small_settings(name, quick, backbones) | settings)
    model.fit(FEW, FEW["label"].map({"ask": 10, "tell": 2, "urge": 3}), save_to=tmp_path)
    check_agrees(dp.load_model(tmp_path, device=quick["device"]), dialogue(40))


def test_an_svm_agrees_on_several_codes():
    check_agrees(dp.make_model("svm", progress=False).fit(toy_sets(100)), toy_sets(12, seed=1).assign(dialogue="one"))


@pytest.mark.slow
def test_the_work_for_an_utterance_does_not_grow(model):
    session = dp.live_session(model)
    work = []
    for _ in range(300):
        with FlopCounterMode(display=False) as counter:
            session.add("who saw the bees", "A")
        work.append(counter.get_total_flops())
    assert 0 < max(work[200:]) <= max(work[:100])


def test_sessions_are_apart_and_outlast_a_wrong_utterance(model):
    turns = dialogue(6, awkward=False)
    ours, other = dp.live_session(model), dp.live_session(model)
    for said in turns.itertuples():
        other.add("hurry now", "Z")
        with pytest.raises(dp.InputError, match="as a string"):
            ours.add([said.text], said.speaker)
        ours.add(said.text, said.speaker)
    assert np.allclose(ours.probabilities, model.predict_proba(turns).iloc[-1], atol=1e-4)


def test_a_model_that_looks_ahead_or_is_untrained_is_refused(quick):
    ahead = dp.make_model("instant", backbone=quick["backbone"], progress=False)
    with pytest.raises(dp.InputError, match="has not been trained"):
        dp.live_session(ahead)
    with pytest.raises(dp.InputError, match="look_ahead=False"):
        dp.live_session(ahead.fit(FEW))
