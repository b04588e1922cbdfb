"""Summaries, tables and the bootstrap, against SciPy, scikit-learn and a Markdown parser."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy.stats import permutation_test, ranksums

import dpmask_nb as dp
from dpmask_nb.analysis.statistics import bootstrap, tally, weighted_scores


def runs(**scores):
    rows = [
        {"method": name, "seed": seed, "mcc": v} for name, values in scores.items() for seed, v in enumerate(values)
    ]
    return pd.DataFrame(rows).assign(data="toy", fraction=1.0, fold="", split="test")


@given(st.lists(st.integers(1, 99), min_size=4, max_size=9, unique=True))
def test_a_star_needs_the_exact_test(scores):
    ours, base = np.array(scores[::2]) / 100, np.array(scores[1::2]) / 100
    row = dp.summarise(runs(base=base, ours=ours), baseline="base").iloc[1]
    exact = permutation_test([ours, base], lambda a, b, axis: ranksums(a, b, axis=axis).statistic).pvalue
    assert row["p"] == ranksums(ours, base).pvalue and row["exact_p"] == pytest.approx(exact)
    assert row["significant"] == (exact < 0.05) and row["sd"] == pytest.approx(ours.std(ddof=1))


def test_one_inversion_in_four_seeds_is_no_star_and_identical_runs_count_once():
    results = runs(base=[0.1, 0.2, 0.3, 0.5], close=[0.4, 0.6, 0.7, 0.8], counted=[0.9] * 4, negative=[-0.1, -0.2])
    summary = dp.summarise(results, baseline="base").set_index("method")[1:]
    assert summary["p"]["close"] < 0.05 and not summary["significant"].any()
    assert summary["enough_runs"].tolist() == [True, False, False] and np.isnan(summary["improvement"]["negative"])


def test_methods_with_other_folds_are_not_compared():
    results = runs(base=[0.6, 0.6, 0.1], ours=[0.6, 0.6]).assign(fold=list("abcab"), seed=0)
    table = dp.results_table(results, "mcc", baseline="base")
    assert "other folds" in table and "+" not in table


@given(st.text("ab |*_`<>[]()&#\\$~!\n", min_size=1, max_size=12).filter(str.strip))
def test_a_methods_name_stays_text_in_markdown(name):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(dp.results_table(runs(**{name: [0.5]}), "mcc"))
    cell = [token for token in tokens if token.type == "inline"][7]
    assert [(child.type, child.content) for child in cell.children] == [("text", " ".join(name.split()))]


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.sampled_from("abd")), min_size=1, max_size=30))
def test_tallies_give_the_scores_of_their_rows(rows):
    turns = pd.DataFrame(rows, columns=["dialogue", "label", "guess"])
    found = weighted_scores(tally(turns, turns["guess"]), np.ones((1, turns["dialogue"].nunique())))
    assert {name: v.item() for name, v in found.items()} == pytest.approx(dp.evaluate(turns["label"], turns["guess"]))


def test_the_bootstrap_is_paired_and_needs_the_same_rows():
    run = [
        [dialogue, "a", guess, n] for dialogue in range(5) for guess, n in (("a", dialogue + 1), ("b", 9 - dialogue))
    ]
    same = bootstrap([run], [run], "accuracy", 500, 0)
    assert (same["low"], same["high"], same["p"], same["enough_dialogues"]) == (0, 0, 1, False)
    with pytest.raises(dp.InputError, match="same rows"):
        bootstrap([run], [run[2:]], "accuracy", 500, 0)
