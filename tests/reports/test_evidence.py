"""The report's statistics against other libraries and enumeration, and its guards against known cases."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, mutual_info_score
from statsmodels.stats.proportion import proportion_confint

import dpmask_nb as dp
from dpmask_nb.crossval.rows import assign_roles, find_second_coder, sample_pool
from dpmask_nb.data.leakage import digests, seen_before
from dpmask_nb.data.splits import assign_folds
from dpmask_nb.data.turns import as_turns
from dpmask_nb.reports.agreement import (
    TRUSTED,
    UNDECIDED,
    WEAK,
    agreement,
    agreement_counts,
    counts_by_group,
    toy_codings,
    verdict,
    wilson,
)
from dpmask_nb.reports.calibration import cut_off, left_to_model
from dpmask_nb.reports.findings import ReportInfo, headline
from dpmask_nb.reports.html import as_csv
from dpmask_nb.reports.patterns import periods, predictability, transitions
from dpmask_nb.reports.prevalence import _variance, corrected, prevalence

codings = st.lists(st.tuples(st.integers(0, 4), st.sampled_from("abc"), st.sampled_from("abcd")), min_size=1)
few = settings(max_examples=25)


def counts(table):
    return agreement_counts(table["group"], table["truth"], table["predicted"], list(range(6)))


@few
@given(
    st.lists(st.integers(0, 30), min_size=2, max_size=15).filter(lambda s: np.count_nonzero(s) > 1), st.integers(2, 8)
)
def test_folds_keep_dialogues_whole_and_differ_by_at_most_one_dialogue(sizes, folds):
    rows = [(d, "hm", "a" if n < size else None) for d, size in enumerate(sizes) for n in range(size + 1)]
    turns = pd.DataFrame(rows, columns=["dialogue", "text", "label"]).sample(frac=1, random_state=0)
    turns["fold"] = assign_folds(turns, folds)
    loads = turns.groupby("fold")["label"].count()
    assert turns.groupby("dialogue")["fold"].nunique().eq(1).all()
    assert loads.index.tolist() == list(range(min(folds, np.count_nonzero(sizes))))
    assert loads.min() > 0 and loads.max() - loads.min() <= max(sizes)


def test_folds_keep_groups_whole():
    turns = pd.DataFrame({"dialogue": range(12), "teacher": np.arange(12) % 3, "text": "hm", "label": "a"})
    assert len({*zip(turns["teacher"], assign_folds(turns, group="teacher"), strict=True)}) == 3
    with pytest.raises(dp.InputError, match="two folds or more"):
        assign_folds(turns, 1)


@few
@given(codings)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:sklearn")
def test_kappas_are_scikit_learns_and_lie_in_their_intervals(rows):
    group, truth, other = (pd.Series(column) for column in zip(*rows, strict=True))
    table = agreement(truth, other, group)
    theirs = [cohen_kappa_score(truth == code, other == code) for code in table["code"][1:]]
    assert np.allclose(table["kappa"], [cohen_kappa_score(truth, other), *theirs], equal_nan=True)
    assert table.dropna(subset="kappa").eval("-1 <= low <= kappa <= high <= 1").all()


def test_a_few_perfect_rows_do_not_give_a_certain_kappa():
    codes = pd.Series(["rare", "common", "common", "common"] * 3)
    assert agreement(codes, codes, np.arange(12) // 4)["low"].max() < 0.6


def test_the_interval_widens_when_errors_gather_in_dialogues():
    truth = pd.Series(["a", "b"] * 500)
    other = truth.mask(truth.index < 200, "a")
    gathered, spread = (agreement(truth, other, g).eval("high - low")[0] for g in (truth.index // 100, truth.index % 9))
    assert gathered > 3 * spread


@pytest.mark.parametrize("skill", [0.56, 0.6])  # worlds with codes on both sides of the bar
def test_a_code_near_the_bar_seldom_gets_the_wrong_verdict(skill):
    rng, wrong, wrong_by_estimate = np.random.default_rng(0), [], []
    world = toy_codings(2000, 100, skill, rng)
    good = {code: cohen_kappa_score(world["truth"] == code, world["predicted"] == code) >= 0.6 for code in range(6)}
    for _ in range(40):
        study = toy_codings(8, 100, skill, rng)
        for row in agreement(study["truth"], study["predicted"], study["group"], draws=200)[1:].itertuples():
            wrong.append(verdict(row.rows, row.low, row.high) == (WEAK if good[row.code] else TRUSTED))
            wrong_by_estimate.append((row.kappa >= 0.6) != good[row.code])
    assert set(good.values()) == {True, False} and np.mean(wrong) <= 0.025 and np.mean(wrong_by_estimate) > 0.15


@pytest.mark.parametrize(
    ("rows", "low", "high", "expected", "words"),
    [
        (500, 0.6, 0.8, TRUSTED, "model agrees well with your coding."),
        (500, 0.1, 0.6, UNDECIDED, "too few rows to tell"),
        (500, 0.55, 0.9, UNDECIDED, "too few rows to tell"),
        (500, np.nan, np.nan, UNDECIDED, "too few rows to tell"),
        (19, 0.7, 1.0, UNDECIDED, "too few rows to tell"),
        (19, 0.0, 0.3, UNDECIDED, "too few rows to tell"),
        (20, 0.41, 0.59, WEAK, "only moderately"),
        (20, 0.1, 0.59, WEAK, "moderately at best"),
        (20, 0.1, 0.39, WEAK, "poorly"),
    ],
)
def test_verdicts_follow_the_interval(rows, low, high, expected, words):
    assert verdict(rows, low, high) == expected
    assert words in headline(pd.Series({"rows": rows, "low": low, "high": high}), ReportInfo("svm", {}, 0.9, 0))


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_is_statsmodels(case):
    hits, n = case
    assert np.allclose(wilson(np.array(hits / n), n), proportion_confint(hits, n, method="wilson"), atol=1e-4)


def test_the_variance_of_prevalence_is_statsmodels_clustered_one():
    toy = toy_codings(7, 400, 0.7, np.random.default_rng(0)).groupby("group").head(100)
    errors = (toy["predicted"] == 0).astype(float) - (toy["truth"] == 0)
    fit = sm.OLS(errors, np.ones(700)).fit(cov_type="cluster", cov_kwds={"groups": toy["group"]})
    assert _variance(counts(toy), np.ones(10**6))[0][0] == pytest.approx(fit.bse.item() ** 2, rel=0.01)
    assert _variance(counts(toy), np.full(7, 100.0))[0][0] == pytest.approx(2 * fit.bse.item() ** 2)


def test_prevalence_intervals_cover_about_95_percent():
    rng, covers = np.random.default_rng(0), []
    for _ in range(300):
        coded, pool = toy_codings(6, 150, 0.7, rng), toy_codings(15, 150, 0.7, rng)
        true, guessed = (counts_by_group(pool["group"], pool[name], list(range(6))) for name in ("truth", "predicted"))
        _, low, high = corrected(counts(coded), guessed.sum(0), guessed.sum(1))
        covers.append((low <= true.sum(0) / len(pool)) & (true.sum(0) / len(pool) <= high))
    assert 0.93 <= np.mean(covers) <= 0.97


@few
@given(codings, codings)
def test_prevalence_is_a_share_inside_its_interval(coded, pool):
    coded, pool = (pd.DataFrame(rows, columns=["group", "truth", "predicted"]) for rows in (coded, pool))
    assert prevalence(coded, pool, list("abcd")).eval("0 <= low <= corrected <= high <= 1").all()


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=15, max_size=80), st.floats(0.2, 0.9))
def test_the_cut_off_is_the_lowest_that_works(rows, accuracy):
    chances, right = np.array([p / 10 for p, _ in rows]), np.array([r for _, r in rows])
    works = [p for p in chances if (chances >= p).sum() >= 20 and right[chances >= p].mean() >= accuracy]
    assert cut_off(chances, right, accuracy) == min(works, default=np.inf)


def test_a_cut_off_is_scored_on_dialogues_that_did_not_choose_it():
    chances, groups = np.tile(np.linspace(0.01, 1, 100), 2), np.repeat([0, 1], 100)
    found = left_to_model(chances, (groups == 0) | (chances > 0.505), groups, [0.999]).iloc[0]
    assert found["cut_off"] == pytest.approx(0.51) and found["rows"] == 150 and found["accuracy"] == 100 / 150


@few
@example([("x", "a", True), ("x", None, False), ("x", "b", True), ("x", None, True), ("x", "a", True)])
@given(st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from(["a", "b", None]), st.booleans()), min_size=1))
def test_transitions_by_enumeration(rows):
    rows, expected, last = [("z", "a", True), *rows], [], {}
    for dialogue, code, codable in rows:
        if codable:
            expected += [(last[dialogue], code)] if code and last.get(dialogue) else []
            last[dialogue] = code
    roles = assign_roles(pd.DataFrame(rows, columns=["dialogue", "label", "codable"]).assign(text=""))
    found = transitions(roles[roles["codable"]], roles["label"][roles["codable"]], ["a", "b"])
    assert found[["a", "b"]].to_numpy().tolist() == [[expected.count((one, other)) for other in "ab"] for one in "ab"]
    assert transitions(roles, roles["label"], ["a", "b"]).to_numpy().tolist() == found.to_numpy().tolist()
    if len({after for _, after in expected}) > 1:
        before, after = zip(*expected, strict=True)
        assert predictability(found[["a", "b"]]) == pytest.approx(
            mutual_info_score(before, after) / mutual_info_score(after, after)
        )


@pytest.mark.parametrize(
    ("starts", "unit", "expected"),
    [
        (["00:00:30.000", "", "01:35:00.000"], "minutes", ["0–10", "0–10", "90–100"]),
        (["0:05", "2:10", "11:59"], "minutes", ["0–1", "2–3", "11–12"]),
        (["", "", ""], "percent_of_dialogue", ["0–10", "30–40", "60–70"]),
        (["early", "00:01:00.000", "late"], "percent_of_dialogue", ["0–10", "30–40", "60–70"]),
    ],
)
def test_periods(starts, unit, expected):
    found = periods(pd.DataFrame({"dialogue": "a", "start": starts}))
    assert (found.name, found.tolist()) == (unit, expected)


@pytest.mark.parametrize(
    "header",
    [
        *["Coder 2", "Second coder", "RATER2", "Coder B", "2nd annotator's code", "Code (coder #2)", "rater_2_label"],
        *["Rater B", "coderb", "Rater2Code", "secondcoder", "Talk move (Coder II)", "Reliability coder"],
        *["Secondary coder", "2ND RATER", "Teacher Tag - annotator 02", "Coder 2 (Ben)"],
    ],
)
def test_a_second_coder_is_found_by_usual_names(header):
    turns = as_turns(pd.DataFrame({"text": "hm", "label": ["Press on", "tell"], header: [" presson", "TELL"]}))
    assert find_second_coder(turns) == header
    assert assign_roles(turns, second_coder=header)["second"].tolist() == ["Press on", "tell"]


@pytest.mark.parametrize(
    "header",
    [
        *["Code 2", "label_2", "2nd code", "Second label", "Code B", "Coding 2", "Secondary code", "Coder 1 code 2"],
        *["Code2", "Subcode", "code_b", "Code.1", "Coder 2 subcode", "Coder2Code2", "Rater B secondary code"],
        *["Coder behaviour", "Coder 21", "Encoder 2", "Coder 1"],
    ],
)
def test_a_second_code_is_a_second_coder_only_if_it_is_named(header):
    turns = as_turns(pd.DataFrame({"text": "hm", "label": ["ask", "tell"], header: ["tell", "ask"]}))
    assert find_second_coder(turns) is None and find_second_coder(turns, header) == header


@pytest.mark.parametrize(
    "columns",
    [{"predicted_code": "a"}, {"runner_up": "a"}, {"predicted_code_2": "a"}, {"Coder 2": "JS"}, {"Coder 2": ""}],
)
def test_other_columns_are_no_second_coder(columns):
    assert find_second_coder(as_turns(pd.DataFrame({"text": "hm", "label": ["a", "b"]} | columns))) is None


@pytest.mark.parametrize(
    ("theirs", "blank", "expected"),
    [
        (["NA", "a", "NA", "?", "b", "NA"], "uncoded", "-a--b-"),
        (["", "a", "", "", "b", ""], "none", "-annb-"),
        (["", "a", "None", "", "b", ""], "none", "-an-b-"),
    ],
)
def test_what_a_second_coders_blank_means(theirs, blank, expected, tmp_path):
    sheet = pd.DataFrame({"text": list("uvwxyz"), "Code": ["a", "a", "", "b", "b", "a"], "Rater B": theirs})
    sheet.to_csv(tmp_path / "lesson.csv", index=False)
    turns = dp.read_turns(tmp_path / "lesson.csv", blank=blank)
    second = assign_roles(turns, second_coder=find_second_coder(turns))["second"]
    assert "".join(second.fillna("-").str[0]) == expected


def test_a_sample_of_the_pool_keeps_each_row_after_its_own_turn_before():
    table = pd.DataFrame({"dialogue": np.arange(900) % 3, "text": range(900), "codable": np.arange(900) % 7 < 2})
    kept = sample_pool(assign_roles(table.assign(label=np.where(table.index % 70, None, "a"))), 60, seed=1)
    number = kept["text"].astype(int)
    assert (number - number.groupby(kept["dialogue"]).shift())[kept["codable"] & (number > 2)].eq(3).all()
    assert kept["truth"].count() == 13 and 60 <= kept["pool"].sum() < 100


def test_stock_lines_and_a_shared_problem_raise_no_alarm():
    stock = ["Okay.", "Yes.", "No.", "Right.", "Why?", "Good.", "Mm hm.", "Thank you.", "Next.", "Anyone?"] * 5
    problem = ["A train leaves the station at noon and travels at sixty miles an hour for three hours."]
    old, new = (as_turns(pd.DataFrame({"dialogue": d, "text": stock + problem, "label": "a"})) for d in ("old", "new"))
    assert not seen_before(new, digests(old)).any() and seen_before(old, digests(old)).all()


def test_old_rows_are_found_among_new_and_in_chinese():
    texts = [f"请你解释一下为什么第{n}题的答案是这样的好不好" for n in range(60)]
    turns = as_turns(pd.DataFrame({"text": texts, "label": "a"}))
    assert seen_before(turns, digests(turns[::4].assign(dialogue="other"))).all()
    assert not seen_before(turns[1::2], digests(turns[::2])).any()


def test_new_dialogues_of_a_real_corpus_raise_no_alarm(corpora):
    oasis = dp.load_corpus("oasis")
    known = digests(oasis.train)
    assert not seen_before(oasis.test, known).any() and seen_before(oasis.train, known).all()


@given(st.text(st.sampled_from('=+-@ ,"\n\ra1提'), min_size=1))
def test_no_cell_of_a_csv_is_a_formula(text):
    text = f"{text}SUM(A1)"
    cells = list(
        csv.reader(io.StringIO(as_csv(pd.DataFrame({text: [text]}, pd.Index([text], name="who"))), newline=""))
    )
    expected = f"'{text}" if text.lstrip()[0] in "=+-@" else text
    assert cells == [["who", expected], [expected, expected]]
