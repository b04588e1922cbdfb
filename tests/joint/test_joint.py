"""What the default model promises beyond the contract of every model."""

import copy
import re
import shutil
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from simulated_mps import simulated_mps
from torch.nn.utils import parameters_to_vector

import dpmask_nb as dp
from dpmask_nb.joint import network as network_module
from dpmask_nb.joint import prediction
from dpmask_nb.joint.attention import supports_attention_bias
from dpmask_nb.joint.long_turns import segment_batches, split_middle
from dpmask_nb.joint.network import JointNetwork
from dpmask_nb.joint.passages import collate, split_passages
from dpmask_nb.joint.quantization import Int8Linear, has_int8, quantize
from dpmask_nb.joint.settings import PRESETS
from dpmask_nb.joint.starting import encoder_of
from dpmask_nb.joint.tokens import TokenizedTurns, row_tokens
from dpmask_nb.training.backbones import load_backbone
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.toys import CUES, FILLERS, toy_backbone, toy_turns

pytestmark = pytest.mark.training
TRAIN, VAL, TEST = toy_turns(300), toy_turns(40, seed=1), toy_turns(100, seed=2)
RENAMED = {"label": {"ask": "question", "tell": "other", "urge": "other"}}


def accuracy(model, turns=TEST):
    return dp.evaluate(turns["label"], model.predict(turns))["accuracy"]


@pytest.fixture(scope="module")
def tokenizer(backbone):
    return load_backbone(backbone).tokenizer


@pytest.fixture(scope="module")
def model(quick):
    return dp.make_model("default", **quick).fit(TRAIN, VAL)


@pytest.fixture(scope="module")
def two_passes(quick):
    return quick | {"rounds": 2, "epochs": 1}


@pytest.fixture(scope="module")
def unmasked_history(two_passes):
    return dp.make_model("default", **two_passes).fit(TRAIN[:150], VAL[:5]).history_


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 80), st.booleans()), min_size=1, max_size=30),
    st.integers(3, 100),
    st.none() | st.integers(0, 9),
)
def test_passages_hold_each_wanted_row_once_and_keep_to_a_dialogue(tokenizer, rows, size, seed):
    turns = pd.DataFrame([(d, "A", "bees " * words) for d, words, _ in rows], columns=["dialogue", "speaker", "text"])
    tokens, wanted = TokenizedTurns(turns, tokenizer), np.array([want for *_, want in rows])
    passages = split_passages(tokens, wanted, size, None if seed is None else np.random.default_rng(seed))
    assert sorted(row for rows in passages for row in rows if wanted[row]) == np.flatnonzero(wanted).tolist()
    neighbours = {pair for _, same in turns.groupby("dialogue") for pair in pairwise(same.index)}
    for passage in passages:
        assert set(pairwise(passage)) <= neighbours
        assert len(passage) == 1 or tokens.lengths[passage].sum() <= size


def test_codes_scattered_among_rows_that_are_not_codable_are_learned(quick):
    turns = toy_turns(900).assign(codable=np.arange(900) % 3 == 0)
    assert accuracy(dp.make_model("default", **quick | {"rounds": 3}).fit(turns, VAL[:5])) > 0.9


def test_a_long_dialogue_gets_the_probabilities_of_one_crf(model, monkeypatch):
    turns = toy_turns(300, seed=3).assign(dialogue="one")
    whole = model.predict_proba(turns)
    monkeypatch.setattr(prediction, "WINDOW_ROWS", 70)
    pd.testing.assert_frame_equal(model.predict_proba(turns), whole, atol=1e-5)


def test_hiding_the_words_that_the_masker_keeps_hurts_more_than_hiding_random_ones(model):
    words, rng = TEST["text"].str.split(), np.random.default_rng(0)
    mask_probs = [p[-len(row) :] for p, row in zip(model.mask_probabilities(TEST)[1], words, strict=True)]

    def without(places):
        return TEST.assign(text=[" ".join(np.delete(row, at)) for row, at in zip(words, places, strict=True)])

    kept, random = [p.argsort()[:2] for p in mask_probs], [rng.permutation(len(p))[:2] for p in mask_probs]
    assert accuracy(model, without(kept)) < accuracy(model, without(random)) - 0.1


@pytest.mark.parametrize("masking", ["random", "dual-process"])
def test_masking_hides_about_its_rate_in_as_many_updates(masking, unmasked_history, two_passes):
    history = dp.make_model("default", **two_passes, masking=masking, mask_rate=0.2).fit(TRAIN[:150], VAL[:5]).history_
    assert history["mask_rate"].mean() == pytest.approx(0.2, abs=0.03)
    assert unmasked_history["mask_rate"].eq(0).all()
    assert history["updates"].equals(unmasked_history["updates"])


def test_a_mask_rate_alone_is_an_error_that_names_masking():
    with pytest.raises(dp.InputError, match="Also give masking=dual-process"):
        dp.make_model("default", mask_rate=0.2)
    assert dp.make_model("default", mask_rate=0.2, masking="none").settings.masking == "none"


@pytest.mark.parametrize("setting", [{"uncoded": 5000}, {"uncoded": 0}, {"recipe": 2}, {"chain_pace": 1}], ids=str)
def test_a_setting_that_only_older_files_have_is_refused(setting):
    with pytest.raises(dp.InputError, match=f"Unknown setting '{next(iter(setting))}'"):
        dp.make_model("default", **setting)


def test_a_spent_budget_leaves_one_update_a_round_and_a_large_one_changes_nothing(unmasked_history, two_passes, caplog):
    def updates(minutes):
        return dp.make_model("default", **two_passes, minutes=minutes).fit(TRAIN[:150], VAL[:5]).history_["updates"]

    assert updates(minutes=1e-6).tolist() == [1, 2]
    assert updates(minutes=1000).equals(unmasked_history["updates"])
    assert caplog.text.count("of the usual training") == 1


def test_what_a_fit_prints_uses_no_internal_name(two_passes, capsys, caplog):
    model = dp.make_model("default", **two_passes | {"progress": True, "minutes": 1e-6}).fit(TRAIN[:150], VAL[:5])
    with pytest.raises(dp.InputError, match="loss is no longer a number") as error:
        dp.make_model("default", **two_passes | {"learning_rate": 1e30}).fit(TRAIN[:40], VAL[:5])
    shown = [capsys.readouterr().err, *caplog.messages, repr(model), str(error.value)]
    assert "Round 2" in shown[0] and "of the usual training" in caplog.text
    assert not re.search("tagger|joint|chain", " ".join(shown))


def enumerated(emissions, tables, new_speaker):
    """The probability of every sequence of codes, with an axis for each row."""
    rows, codes = emissions.shape
    scores = np.zeros([codes] * rows)
    for path in product(range(codes), repeat=rows):
        scores[path] = sum(emissions[t, code] for t, code in enumerate(path))
        scores[path] += sum(tables[int(new_speaker[t]), path[t - 1], path[t]] for t in range(1, rows))
    return np.exp(scores) / np.exp(scores).sum()


@pytest.mark.parametrize("look_ahead", [True, False])
def test_transitions_and_edge_marginals_agree_with_enumeration_and_with_predict_proba(look_ahead, two_passes):
    model = dp.make_model("default", **two_passes, look_ahead=look_ahead).fit(TRAIN[:20], VAL[:5])
    shared, changes = np.split(np.random.default_rng(0).normal(size=(3, 3, 3)), [1])
    with torch.no_grad():
        model.network_.chain.transitions.copy_(torch.tensor(shared[0]))
        model.network_.chain.changes.copy_(torch.tensor(changes))
    turns = TEST[:5].assign(speaker=list("AABAA"))
    new_speaker = [True, False, True, True, False]
    emissions = model.predictor(turns).emissions(np.ones(5, dtype=bool)).numpy()

    pairs = model.edge_marginals(turns)
    assert pairs.shape == (4, 3, 3) and model.edge_marginals(turns[:1]).shape == (0, 3, 3)
    for t in range(4):
        given = 5 if look_ahead else t + 2
        sequences = enumerated(emissions[:given], shared + changes, new_speaker)
        others = tuple(set(range(given)) - {t, t + 1})
        assert pairs[t] == pytest.approx(sequences.sum(others), abs=1e-5)
    assert model.calibration_(pairs.sum(1)) == pytest.approx(model.predict_proba(turns)[1:].to_numpy(), abs=1e-5)
    assert np.allclose(model.edge_marginals(turns[:3]), pairs[:2], atol=1e-5) != look_ahead

    names = [pd.Index(model.labels_, name=name) for name in ("from", "to")]
    expected = pd.DataFrame((shared + changes).mean(0), *names, dtype=np.float32)
    pd.testing.assert_frame_equal(model.transitions_, expected, atol=1e-6)


def test_transitions_need_a_fitted_model_and_edge_marginals_one_dialogue(model):
    unfitted = dp.make_model("default")
    assert not hasattr(unfitted, "transitions_")
    with pytest.raises(dp.InputError, match="has not been trained"):
        unfitted.edge_marginals(TEST[:5])
    with pytest.raises(dp.InputError, match="one dialogue, not of 2"):
        model.edge_marginals(TEST[:15])


def test_a_conversation_model_hands_over_no_encoder(two_passes):
    source = dp.make_model("casa", **two_passes | {"rounds": 1}).fit(TRAIN[:10], VAL[:5])
    assert source.network_.encoder is not None and encoder_of(source) is None


def in_new_codes(turns, alone):
    """`turns` in a scheme that no source knows. If `alone`, each row is a dialogue, with no neighbour to distract."""
    turns = turns.replace(RENAMED)
    return turns.assign(dialogue=turns["text"]) if alone else turns


@pytest.mark.parametrize("name", ["default", "dp-ft5", "svm"])
def test_a_warm_start_learns_other_codes_from_fewer_rows(name, model, quick, tmp_path):
    source, folder = model, tmp_path / "source"
    if name == "dp-ft5":
        source = dp.make_model(name, **quick | {"context": 0, "rounds": 2, "epochs": 4}).fit(TRAIN, VAL[:20])
    elif name == "svm":
        source = dp.make_model(name, progress=False).fit(TRAIN, VAL)
    source.save(folder)
    turns = toy_turns(900 if name == "svm" else 24, seed=4)  # distillation learns from the uncoded rows
    turns = turns.assign(label=turns["label"][:24])
    turns, val, test = (in_new_codes(table, alone=name == "dp-ft5") for table in (turns, VAL[:5], TEST))

    brief = quick | {"rounds": 2}
    cold = dp.make_model("default", **brief).fit(turns, val)
    dp.make_model("default", **brief, start_from=folder).fit(turns, val).save(tmp_path / "warm")
    shutil.rmtree(folder)
    warm = dp.load_model(tmp_path / "warm", device=quick["device"])
    assert warm.labels_ == ["other", "question"]
    assert accuracy(warm, test) > accuracy(cold, test) + 0.05


def test_a_warm_start_remembers_what_its_source_saw(model, quick, tmp_path, caplog):
    model.save(tmp_path)
    warm = dp.make_model("default", **quick | {"rounds": 1}, start_from=tmp_path).fit(TRAIN[:50], TEST)
    assert "learned from some of these dialogues" in caplog.text and model.seen < warm.seen
    with pytest.raises(dp.InputError, match="nowhere"):
        dp.make_model("default", **quick, start_from=tmp_path / "nowhere").fit(TRAIN)


@pytest.fixture(scope="module")
def cold_report(quick, tmp_path_factory):
    template = dp.make_model("default", **quick | {"rounds": 1, "epochs": 1})
    return dp.report(TRAIN[:40], tmp_path_factory.mktemp("cold") / "report.html", model=template, folds=2)


@pytest.mark.parametrize("moved", [False, True])
def test_folds_start_cold_if_the_source_saw_their_rows_or_is_gone(moved, model, cold_report, quick, tmp_path, caplog):
    model.save(source := tmp_path / "source")
    turns, brief = TRAIN[:40], quick | {"rounds": 1, "epochs": 1}
    inheriting = {key: value for key, value in brief.items() if key != "backbone"}  # the folds must find the source's
    dp.make_model("default", **inheriting, start_from=source).fit(turns).save(tmp_path / "warm")
    warm = dp.load_model(tmp_path / "warm", device=quick["device"], progress=False)
    if moved:
        shutil.rmtree(source)
    ours = dp.report(turns, tmp_path / "warm.html", model=warm, folds=2)
    pd.testing.assert_frame_equal(ours.tables["agreement"], cold_report.tables["agreement"])
    assert "did not start from source" in ours.summary and "(started from [name withheld], rounds 1" in ours.methods
    dp.review(warm, turns, tmp_path / "review.xlsx")
    assert "did not start from source" in caplog.text and "No coded row could be checked" not in caplog.text


def test_a_setting_that_can_change_nothing_is_named(model, quick, tmp_path, caplog):
    model.save(tmp_path)
    brief = quick | {"rounds": 1, "epochs": 1, "start_from": tmp_path, "minutes": 1e308}
    dp.make_model("default", **brief).fit(TRAIN[:20], VAL[:5])
    assert "is not used" not in caplog.text and "changes nothing" not in caplog.text
    dp.make_model("default", **brief | {"backbone": "another"}).fit(TRAIN[:20], VAL[:5])
    assert "another is not used" in caplog.text


def test_the_methods_paragraph_names_no_setting_that_was_left_open(quick, tmp_path):
    found = dp.report(
        TRAIN[:20], tmp_path / "report.html", folds=2, identify=True, **quick | {"rounds": None, "epochs": 1}
    )
    assert f"(backbone {quick['backbone']}, seed 0)." in found.methods  # and no pretraining, which this backbone lacks


def long_turns(rows, words, seed):
    """Turns of fillers, with the one word that settles the code somewhere in the middle third."""
    rng, turns = np.random.default_rng(seed), toy_turns(rows, seed=seed)
    labels, texts = rng.permutation(np.resize([*CUES], rows)), rng.choice(FILLERS, (rows, words))
    texts[np.arange(rows), rng.integers(words // 3, 2 * words // 3, rows)] = [CUES[label][0] for label in labels]
    return turns.assign(text=[*map(" ".join, texts)], label=labels)


@pytest.fixture(scope="module")
def long_model(quick):
    settings = quick | {"rounds": 2, "batch_size": 6, "dropout": 0}
    return dp.make_model("default", **settings).fit(long_turns(24, 250, seed=0), long_turns(3, 250, seed=1))


@pytest.mark.parametrize(("rows", "words"), [(18, 250), (6, 3000)])
def test_a_cue_in_the_middle_of_a_long_turn_is_learned_and_found(rows, words, long_model):
    assert accuracy(long_model, long_turns(rows, words, seed=2)) > 0.9


def test_an_explanation_of_a_long_turn_has_every_word_and_spares_the_cue(long_model):
    turns = long_turns(6, 700, seed=3)
    table = long_model.explain(turns).table
    assert table["text"].str.replace("[⟦⟧]", "", regex=True).tolist() == turns["text"].tolist()
    assert all("⟦" in text[len(text) // 3 : -len(text) // 3] for text in table["text"])
    assert all(f" {CUES[label][0]} " in text for label, text in zip(turns["label"], table["text"], strict=True))


def test_a_long_turn_is_coded_the_same_alone_and_after_saving(long_model, tmp_path, device):
    turns = pd.concat([long_turns(1, words, words).assign(dialogue=words) for words in (64, 65, 70, 300, 1300)])
    long_model.save(tmp_path)
    loaded = dp.load_model(tmp_path, device=device)
    alone = pd.concat(loaded.predict_proba(turns[at : at + 1]) for at in range(len(turns)))
    pd.testing.assert_frame_equal(alone, long_model.predict_proba(turns), atol=1e-5)


def test_long_turns_are_learned_masked_and_explained_on_a_device_without_float64(quick):
    turns, brief = long_turns(6, 300, seed=0), {"device": "mps", "rounds": 1, "epochs": 1, "masking": "dual-process"}
    with simulated_mps() as mps:
        assert len(dp.make_model("default", **quick | brief).fit(turns, VAL[:2]).explain(turns[:2]).table) == 2
    assert mps.calls > 0


@given(st.integers(0, 700), st.none() | st.integers(8, 400), st.floats(0, 0.9))
def test_each_token_is_in_the_passage_or_owned_by_one_segment(tokenizer, words, max_tokens, rate):
    rng = np.random.default_rng(words)
    tokens = TokenizedTurns(TEST[:1].assign(text=" ".join(rng.choice(FILLERS, words))), tokenizer, max_tokens)
    masks = {0: rng.random(words) < rate}
    shown, segments = row_tokens(tokens, 0, masks), list(split_middle(tokens, 0, masks))
    assert len(shown.ids) == min(1 + words, max_tokens or 1 + words) and shown.in_passage.sum() <= 64
    owned = [id for segment in segments for id in segment.ids[segment.positions >= 0]]
    assert owned == shown.ids[~shown.in_passage].tolist() and all(len(segment.ids) <= 232 for segment in segments)


def gradients_and_memory(network, words):
    """The gradients of a long row's score, and the bytes that were kept for the backward pass."""
    tokens, kept, cpu = TokenizedTurns(long_turns(1, words, seed=0), network.encoder.tokenizer), [], torch.device("cpu")
    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.nbytes) or tensor, lambda t: t):
        score = network(collate(tokens, [[0]], cpu), segment_batches(tokens, [0], cpu))[0, 0, 0]
    return parameters_to_vector(
        torch.autograd.grad(score, [*network.encoder.transformer.encoder.block.parameters()])
    ), sum(kept)


def test_training_on_a_long_turn_keeps_little_and_gets_the_same_gradients(backbone, monkeypatch):
    network = JointNetwork(load_backbone(backbone), 3).train()
    for layer in network.head, network.token_head:
        torch.nn.init.normal_(layer.weight)
    (gradients, kept), (_, kept_of_longer) = (gradients_and_memory(network, words) for words in (1200, 3600))
    monkeypatch.setattr(network_module, "checkpoint", lambda function, *inputs, **options: function(*inputs))
    expected, kept_without = gradients_and_memory(network, 1200)
    torch.testing.assert_close(gradients, expected)
    assert kept_of_longer < 1.1 * kept < kept_without / 10


def test_max_tokens_limits_a_turn_and_an_explanation_shows_only_the_words_that_were_read(quick):
    model = dp.make_model("default", **quick | {"rounds": 1, "max_tokens": 64}).fit(TRAIN[:40], VAL[:5])
    turns = TEST[:2].assign(text=["bees " * 50 + "hive " * 50 + "honey " * 20, "the queen"])
    windows, mask_probs = model.mask_probabilities(turns)
    assert windows[1].words == ["bees"] * 40 + ["hive"] * 3 + ["honey"] * 20 + ["the", "queen"]
    assert len(mask_probs[1]) == 65 and (mask_probs[1] > 0).all()


@pytest.mark.parametrize(
    "setting", ["context", "form", "masked_validation", "max_mask_rate", "stop_on", "warmup_steps"]
)
def test_the_default_refuses_a_setting_that_only_dp_ft5_has(setting):
    value = getattr(dp.make_model("dp-ft5").settings, setting)
    with pytest.raises(dp.InputError, match=f"Unknown setting '{setting}'"):
        dp.make_model("default", **{setting: value})


def other_backbone(kind, backbone, folder, width=16, **more):
    shutil.copytree(backbone, folder)
    shape = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": width}
    config = transformers.AutoConfig.for_model(kind, vocab_size=64, pad_token_id=0, **shape, **more)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return {"backbone": folder, "rounds": 1, "epochs": 1}


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "mpnet", "modernbert", "deberta-v2", "gpt2"])
def test_another_architecture_saves_and_never_looks_ahead_or_says_that_it_must(kind, quick, tmp_path):
    settings, turns = quick | other_backbone(kind, quick["backbone"], tmp_path / kind), TRAIN[:20]
    model = dp.make_model("default", **settings).fit(turns, VAL[:5])
    model.save(tmp_path / "model")
    loaded = dp.load_model(tmp_path / "model", device=quick["device"])
    assert loaded.predict_proba(turns).equals(model.predict_proba(turns))
    live = dp.make_model("default", **settings, look_ahead=False)
    if kind in ("deberta-v2", "gpt2"):
        with pytest.raises(dp.InputError, match="cannot be kept from looking ahead"):
            live.fit(turns, VAL[:5])
    else:
        so_far = live.fit(turns, VAL[:5]).predict_proba(turns[:4])
        pd.testing.assert_frame_equal(so_far, live.predict_proba(turns)[:4], atol=1e-5)


OWN_MASKS = {  # for each architecture, its local attention, and whether it can take the bias as well
    "modernbert": ({"local_attention": 8}, True),
    "gpt_neo": ({"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 8}, True),
    "longformer": ({"attention_window": 8}, False),
    "mistral": ({"sliding_window": 8, "num_key_value_heads": 2}, False),
    "gpt2": ({}, False),
}


@pytest.mark.parametrize("kind", OWN_MASKS)
@torch.no_grad()
def test_a_backbone_keeps_its_own_local_or_causal_mask(kind, backbone, tmp_path):
    own_mask, can_be_biased = OWN_MASKS[kind]
    other_backbone(kind, backbone, tmp_path / kind, initializer_range=0.3, **own_mask)
    encoder = load_backbone(str(tmp_path / kind), 128)
    assert supports_attention_bias(encoder, 128) == can_be_biased
    network = JointNetwork(encoder, 3, use_attention_bias=can_be_biased).eval()
    batch = collate(TokenizedTurns(TEST[:9], encoder.tokenizer), [[*range(9)], [0, 1, 2]], torch.device("cpu"))
    batch, present = batch._replace(ids=batch.ids.abs()), batch.row_index >= -1  # the library has no marks
    theirs = transformers.AutoModel.from_pretrained(tmp_path / kind)(batch.ids, attention_mask=present.long())[0]
    if can_be_biased:
        assert not torch.allclose(network.states(batch)[present], theirs[present], atol=0.01)
        network.nearness.weight.zero_()
    torch.testing.assert_close(network.states(batch)[present], theirs[present], atol=1e-4, rtol=0)


CHINESE = {"ask": "为什么 蜜蜂", "tell": "看见 蜜蜂", "urge": "快点 蜜蜂"}


def with_chinese(turns, every):
    return turns.assign(text=turns["text"].mask(turns.index % every == 0, turns["label"].map(CHINESE)))


@pytest.fixture
def unnamed(quick, tmp_path, monkeypatch):
    """Settings that name no backbone, where the standard and multilingual presets are toys."""
    monkeypatch.setitem(PRESETS, "standard", quick["backbone"])
    monkeypatch.setitem(PRESETS, "multilingual", toy_backbone([*TRAIN["text"], *CHINESE.values()], tmp_path / "both"))
    brief = {"rounds": 2, "epochs": 1, "dialogue_weights": False}
    return {key: value for key, value in quick.items() if key != "backbone"} | brief


@pytest.mark.parametrize(("every", "preset"), [(1, "multilingual"), (10, "multilingual"), (100, "standard")])
def test_training_picks_a_backbone_that_can_read_the_rows(every, preset, unnamed, tmp_path, caplog):
    turns = with_chinese(TRAIN[:100], every)
    dp.make_model("default", **unnamed).fit(turns).save(tmp_path / "model")
    assert ("so training uses" in caplog.text) == (preset == "multilingual") != ("cannot read 1 of" in caplog.text)
    model = dp.load_model(tmp_path / "model")
    assert (model.settings.preset, model.settings.backbone) == (preset, PRESETS[preset])
    assert model.predict(turns).isna().sum() == (preset == "standard")


@pytest.mark.parametrize("naming", ["preset", "backbone", "start_from"])
def test_a_named_backbone_is_kept_with_a_notice_or_refused(naming, unnamed, model, tmp_path, caplog):
    model.save(source := tmp_path / "source")
    named = {naming: {"preset": "standard", "backbone": PRESETS["standard"], "start_from": source}[naming]}
    turns = with_chinese(TRAIN[:40], 2)
    kept = dp.make_model("default", **unnamed, **named).fit(turns, VAL[:5])
    assert "cannot read 20 of these 40 rows" in caplog.text and kept.explain(turns).table.index.tolist() == [
        *range(1, 40, 2)
    ]
    assert kept.settings.identity() != dp.make_model("default", **unnamed).settings.identity()
    with pytest.raises(dp.InputError, match="cannot read 100%"):
        dp.make_model("default", **unnamed, **named).fit(with_chinese(turns, 1))


def test_every_fold_takes_the_backbone_that_suits_all_the_rows(unnamed):
    turns = pd.concat([with_chinese(TRAIN[:10], 1), TRAIN[10:60]])
    for_folds, _ = dp.make_model("default", **unnamed).clone_for_folds(turns)
    assert for_folds.fit(turns[10:]).settings.backbone == PRESETS["multilingual"]


def test_a_fit_that_picked_its_backbone_resumes_and_picks_anew_for_other_rows(unnamed, tmp_path, monkeypatch, capsys):
    model, turns, write = (
        dp.make_model("default", **unnamed | {"progress": True}),
        with_chinese(TRAIN[:40], 2),
        Checkpoint.write,
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "write", lambda self, bundle: write(self, bundle) or 1 / 0)
        model.fit(turns, checkpoint=tmp_path / "checkpoint")
    model.fit(turns, checkpoint=tmp_path / "checkpoint")
    assert "Resuming after round 1" in capsys.readouterr().err
    assert model.fit(TRAIN[:40]).settings.backbone == PRESETS["standard"]


needs_int8 = pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this CPU predicts in floats")


@needs_int8
def test_in_8_bits_a_dialogue_is_coded_nearly_as_in_floats_and_the_same_alone(quick, tmp_path):
    wide = other_backbone("bert", quick["backbone"], tmp_path / "wide", 256)
    settings, turns = quick | wide | {"learning_rate": 1e-4, "device": "cpu"}, TEST[:20]
    exact, model = (dp.make_model("default", **settings, int8=int8).fit(TRAIN[:40], VAL[:5]) for int8 in (False, True))
    rounded = model.predict_proba(turns)
    assert 0 < (rounded - exact.predict_proba(turns)).abs().max(axis=None) < 0.02
    pd.testing.assert_frame_equal(model.predict_proba(turns[10:]), rounded[10:], atol=1e-5)
    assert copy.deepcopy(model).predict_proba(turns).equals(rounded)


@needs_int8
@torch.no_grad()
def test_in_8_bits_a_gated_t5_has_nearly_the_same_states(quick, tmp_path):
    shutil.copytree(quick["backbone"], tmp_path / "t5")
    config = transformers.T5Config(vocab_size=64, d_model=256, d_ff=256, num_layers=2, feed_forward_proj="gated-gelu")
    torch.manual_seed(0)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path / "t5")
    network = JointNetwork(load_backbone(str(tmp_path / "t5"), 128), 3).eval()
    quantized = quantize(network)
    assert sum(isinstance(layer, Int8Linear) for layer in quantized.modules()) == 2 * (4 + 3)
    batch = collate(TokenizedTurns(TEST[:6], network.encoder.tokenizer), [[*range(6)]], torch.device("cpu"))
    exact = network.states(batch)
    assert 0 < (quantized.states(batch) - exact).norm() / exact.norm() < 0.05


def test_batches_are_split_when_memory_runs_out(quick, tmp_path, monkeypatch):
    settings = quick | other_backbone("bert", quick["backbone"], tmp_path / "bert")
    settings |= {"epochs": 2, "dropout": 0, "batch_size": 40, "precision": "fp32"}

    def fitted():
        return dp.make_model("default", **settings).fit(TRAIN[:80], VAL).predict_proba(TEST)

    states, expected = JointNetwork.states, fitted()

    def with_room_for_one(self, batch):
        if len(batch.ids) > 1:
            raise torch.OutOfMemoryError
        return states(self, batch)

    monkeypatch.setattr(JointNetwork, "states", with_room_for_one)
    pd.testing.assert_frame_equal(fitted(), expected, atol=1e-3)
