"""The working memory, the maskers and Algorithm 1."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dpmask_nb as dp
from dpmask_nb.data.context import Mask, Window, make_windows
from dpmask_nb.data.splits import hold_out
from dpmask_nb.masking import algorithm
from dpmask_nb.masking.algorithm import ENCODER, DualProcess, MaskingSettings
from dpmask_nb.masking.classifier import Examples, evaluate_classifier
from dpmask_nb.masking.maskers import WordMasker, draw_masks, likeliest_masks
from dpmask_nb.masking.memory import WorkingMemory
from dpmask_nb.training.backbones import load_backbone
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.devices import Runtime, seeded
from dpmask_nb.training.toys import FILLERS, LURES, toy_turns
from dpmask_nb.training.trainer import Round

masks = st.frozensets(st.integers(0, 5))


def dual_process(backbone, device, rows, **settings):
    runtime, examples = Runtime.pick(device, "fp32"), Examples.of(toy_turns(rows), context=0)
    with seeded(runtime.device, 0):
        val = Examples.of(toy_turns(100, seed=1), context=0)
        encoder = load_backbone(backbone, dropout=0)
        encoder.tokenizer.encode = cache(encoder.tokenizer.encode)  # a quarter of the time, with so small a network
        return DualProcess(encoder, examples, val, MaskingSettings(epochs=1, **settings), runtime, ENCODER)


def train_round(strategy, number, of):
    with seeded(strategy.runtime.device, number) as rng:
        return strategy.train_round(Round(number, of, rng))


def test_the_example_in_appendix_a():
    first, second = ["It's", "not", "the", "same", "size"], ["I", "haven't", "done", "the", "shading", "yet"]

    def on(in_first, in_second):
        return [Mask(map(first.index, in_first)), Mask(map(second.index, in_second))]

    memory = WorkingMemory(2)
    round_1 = memory.targets(on(["not"], ["shading"]))
    assert round_1 == on(["not"], ["shading"])
    memory.update([0, 1], round_1, correct=[False, True])
    assert memory.successful_masks == {1: Mask({second.index("shading")})}
    assert memory.targets(on(["It's"], ["yet"])) == on(["It's"], ["shading", "yet"])


@given(st.lists(st.tuples(st.integers(0, 4), masks, st.booleans()), max_size=20))
def test_the_memory_holds_each_rows_last_verdict_and_survives_a_checkpoint(verdicts):
    memory, restored = WorkingMemory(5), WorkingMemory(5)
    for row, mask, correct in verdicts:
        memory.update([row], [mask], [correct])
    restored.restore(memory.state())
    last = {row: (mask, correct) for row, mask, correct in verdicts}
    expected = {row: mask for row, (mask, correct) in last.items() if correct}
    assert list(restored.successful_masks.items()) == list(memory.successful_masks.items())
    assert restored.successful_masks == expected
    assert restored.times_evaluated.tolist() == [sum(row == i for row, _, _ in verdicts) for i in range(5)]


@given(st.integers(2, 60), st.integers(0, 99))
def test_no_row_is_evaluated_twice_while_another_waits(rows, seed):
    memory, rng = WorkingMemory(rows), np.random.default_rng(seed)
    for _ in range(8):
        train_rows, eval_rows = memory.split(rng)
        assert (
            train_rows
            and abs(len(eval_rows) - 0.3 * rows) <= 0.5 + 1e-9
            and sorted(train_rows + eval_rows) == list(range(rows))
        )
        memory.update(eval_rows, [Mask()] * len(eval_rows), [False] * len(eval_rows))
        assert np.ptp(memory.times_evaluated) <= 1


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0]), max_size=8), st.integers(0, 8), st.integers(0, 99))
def test_masks_spare_part_of_the_target_and_every_word_with_no_chance(probs, context, seed):
    words = ["w"] * len(probs)
    window, p = Window((" ".join(words[:context]), " ".join(words[context:])), (True, True)), np.array(probs)
    for mask in draw_masks([window], [p], np.random.default_rng(seed)) + likeliest_masks([window], [p]):
        assert all(p[word] > 0 for word in mask)
        assert not window.target or window.target - mask
        assert all(word in mask for word in range(len(p))[:context] if p[word] == 1)


def test_a_masker_that_wants_everything_is_held_to_its_ceiling(backbone):
    masker = WordMasker(load_backbone(backbone), start_rate=0.99, max_rate=0.2)
    windows = make_windows(toy_turns(10))
    assert np.concatenate(masker.mask_probs(windows, Runtime.pick("cpu", "fp32"))) == pytest.approx(0.2)


@pytest.mark.training
def test_a_round_follows_algorithm_1(backbone, device, monkeypatch):
    """Listen in on the real steps of a second round, and check what each was given."""
    strategy = dual_process(backbone, device, rows=100, learning_rate=0.01)
    train_round(strategy, 1, 2)
    remembered, calls = dict(strategy.memory.successful_masks), []

    def listening(step):
        def call(*arguments):
            calls.append((*(dict(a) if isinstance(a, dict) else a for a in arguments), step(*arguments)))
            return calls[-1][-1]

        return call

    for step in ("train_masker", "train_classifier", "evaluate_classifier"):
        monkeypatch.setattr(algorithm, step, listening(getattr(algorithm, step)))
    train_round(strategy, 2, 2)
    line_6, line_7, line_8, line_11, line_12, line_13 = calls

    trainers = [line[0] for line in (line_6, line_7, line_11, line_12)]
    assert [t.name for t in trainers] == [
        "reflective masker",
        "reflective classifier",
        "intuitive masker",
        "classifier",
    ]
    assert len({id(weight) for t in trainers for weight in t.weights}) == sum(len(t.weights) for t in trainers)
    assert [t.updates for t in (trainers[0], trainers[1], trainers[3])] == [10, 10, 14]  # they continued from round 1

    targets, row_of = line_6[2], {id(window): row for row, window in enumerate(strategy.train.windows)}
    train_rows, eval_rows = ([row_of[id(window)] for window in line[1].windows] for line in (line_7, line_8))
    assert list(targets) == train_rows and len(eval_rows) == 30 and sorted(train_rows + eval_rows) == list(range(100))
    assert any(remembered.values()) and all(targets[row] >= mask for row, mask in remembered.items())
    assert line_8[0] is trainers[1].network

    correct, _ = line_8[-1]
    assert 0 < sum(correct) < 30
    assert line_11[2] == remembered | {
        row: m for row, m, right in zip(eval_rows, line_8[3], correct, strict=True) if right
    }
    assert line_12[1] is strategy.train and any(line_12[2])
    assert line_13[:2] == (trainers[3].network, strategy.val) and any(line_13[3])


@pytest.mark.training
def test_the_masker_masks_planted_misleading_words_and_spares_the_cues(backbone, device):
    strategy = dual_process(backbone, device, rows=1000, learning_rate=0.01, mask_rate=0.1, batch_size=128)
    for number in range(1, 11):
        train_round(strategy, number, 10)

    val, jobs = strategy.val, dict.fromkeys(FILLERS, "filler") | dict.fromkeys(LURES.values(), "lure")
    words = pd.DataFrame(
        [
            ("misleading lure" if word in LURES.values() and word != LURES[label] else jobs.get(word, "cue"), chance)
            for window, label, probs in zip(
                val.windows, val.labels, strategy.masker.mask_probs(val.windows, strategy.runtime), strict=True
            )
            for word, chance in zip(window.words, probs, strict=True)
        ]
    )
    chance = words.groupby(0)[1].mean()
    assert chance["misleading lure"] > 2 * 0.1, "well above the exploring rate"
    assert chance["cue"] < 0.7 * chance["misleading lure"]
    assert chance["misleading lure"] == pytest.approx(chance["filler"], rel=0.3), (
        "harmless and harmful are masked alike"
    )
    assert evaluate_classifier(strategy.classifier.network, val, strategy.runtime)[1]["accuracy"] > 0.95


@pytest.mark.training
def test_the_strategies_make_the_same_updates_and_differ_in_their_masks(quick):
    settings = quick | {"rounds": 3, "batch_size": 64}
    fits = {name: dp.make_model(name, **settings).fit(toy_turns(140)) for name in ["ft5", "r-ft5", "dp-ft5"]}
    assert {tuple(model.history_["updates"]) for model in fits.values()} == {(6, 12, 18)}  # two passes of three batches
    assert (fits["ft5"].history_["mask_rate"] == 0).all()
    assert fits["r-ft5"].history_["mask_rate"].to_numpy() == pytest.approx(0.15, abs=0.03)
    assert fits["dp-ft5"].history_["mask_rate"].between(0.05, 0.33).all()


@pytest.mark.training
def test_a_fit_that_cannot_stop_early_is_not_estimated_as_if_it_could(quick):
    tables, settings = [toy_turns(40)], quick | {"rounds": 10}
    keeping_last = dp.make_model("dp-ft5", **settings).estimate_fit_seconds(tables)
    stopping = dp.make_model("dp-ft5", **settings, stop_on="mcc").estimate_fit_seconds(tables)
    assert keeping_last.least == keeping_last.most and stopping.least < stopping.most


@pytest.mark.training
@pytest.mark.parametrize(("seed", "val_rows"), [(0, 450), (3, 550)])
def test_the_estimate_allows_an_early_stop_if_any_table_holds_out_enough_rows(quick, seed, val_rows):
    dialogues = np.repeat(list("abcdefghij"), [450, 550] * 5)
    large = toy_turns(5000).assign(dialogue=dialogues)
    assert len(hold_out(large, seed=seed)[1]) == val_rows  # as a fit with this seed would
    model = dp.make_model("dp-ft5", **quick | {"rounds": 10, "seed": seed})
    estimate = model.estimate_fit_seconds([toy_turns(40), large])
    assert (estimate.least < estimate.most) == (val_rows >= algorithm.ROWS_TO_PICK_A_ROUND)


# At the quick learning rate, validation MCC can level off after one round, so rounding errors pick the best round.
SLOWLY = {"learning_rate": 0.003}


def worse_with_learning(rows):
    val = toy_turns(rows, seed=1)
    return val.assign(label=val["label"].map({"ask": "tell", "tell": "urge", "urge": "ask"}))


@pytest.mark.training
def test_few_validation_rows_pick_no_round_of_dp_ft5(quick):
    val = worse_with_learning(60)
    model = dp.make_model("dp-ft5", **quick | SLOWLY | {"rounds": 4}, patience=1).fit(toy_turns(200), val)
    scores = model.history_["val_mcc"]
    assert model.history_["best"].tolist() == [False, False, False, True] and scores.max() > scores.iloc[-1]
    assert dp.evaluate(val["label"], model.predict(val))["mcc"] == pytest.approx(scores.iloc[-1])


@pytest.mark.training
@pytest.mark.parametrize(("stop_on", "rows"), [("mcc", 60), ("auto", 500)])
def test_training_stops_early_and_keeps_the_best_round(quick, stop_on, rows):
    val = worse_with_learning(rows)
    model = dp.make_model("dp-ft5", **quick | SLOWLY | {"rounds": 10}, stop_on=stop_on).fit(toy_turns(200), val)
    (best,) = model.history_.query("best").to_dict("records")
    assert len(model.history_) == best["round"] + 3 < 10
    assert best["val_mcc"] == model.history_["val_mcc"].max() > model.history_["val_mcc"].iloc[-1]
    assert dp.evaluate(val["label"], model.predict(val))["mcc"] == pytest.approx(best["val_mcc"])


@pytest.mark.training
def test_both_precisions_train_and_keep_fp32_weights(quick):
    turns = toy_turns(32)
    fits = [dp.make_model("dp-ft5", **quick | {"rounds": 1}, precision=p).fit(turns) for p in ("fp32", "bf16")]
    assert {weight.dtype for model in fits for weight in model.classifier_.parameters()} == {torch.float32}
    exact, rounded = (model.history_["train_loss"].item() for model in fits)
    assert exact != rounded and exact == pytest.approx(rounded, rel=0.1)


def test_a_fit_with_other_data_or_settings_does_not_resume_this_one(quick, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Checkpoint, "remove", lambda self: None)  # as if each fit had been killed in its last round
    turns, settings = toy_turns(40), quick | {"rounds": 2, "progress": True}
    relabelled = turns.assign(label=[*turns["label"][:-1], "new"])
    for table, seed, resumes in [(turns, 0, False), (turns, 1, False), (relabelled, 0, False), (turns, 0, True)]:
        dp.make_model("ft5", **settings, seed=seed).fit(table, checkpoint=tmp_path)
        assert ("Resuming" in capsys.readouterr().err) == resumes
