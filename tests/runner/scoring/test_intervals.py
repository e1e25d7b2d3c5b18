"""The intervals: their formulas against SciPy, and their coverage in a seeded simulation."""

import numpy as np
import pytest
from scipy import stats

from cliphive.runner.scoring.intervals import difference_bounds, rate_bounds, t_quantile
from cliphive.runner.scoring.rates import count_pairs, difference, rate, ratio

TRIALS = 2000
MIDDLE = np.linspace(0.1, 0.9, 9)
RARE = (0.02, 0.03, 0.04, 0.05)
# The fewest and most items in a clip, and the correlation of two items in one clip.
DESIGNS = {"verdicts": (1, 1, 0.1), "weak": (9, 9, 0.1), "usual": (5, 13, 0.3), "strong": (9, 17, 0.5)}


def coverage(design, clips, rates):
    """For each true rate, how often the intervals hold it and a paired difference from it."""
    fewest, most, correlation = DESIGNS[design]
    random, weight = np.random.default_rng(0), 1 / correlation - 1
    found = []
    for truth in rates:
        sizes = random.integers(fewest, most + 1, (TRIALS, clips))
        right = random.binomial(sizes, random.beta(truth * weight, (1 - truth) * weight, sizes.shape))
        low, high = rate_bounds(right.astype(float), sizes.astype(float))
        # B repeats half of A's answers, and answers the rest with a rate that is 0.06 higher.
        skill = random.beta((truth + 0.06) * weight, (0.94 - truth) * weight, sizes.shape)
        only_a, only_b = random.binomial(right, (1 - skill) / 2), random.binomial(sizes - right, skill / 2)
        below, above, _ = difference_bounds(*(each.astype(float) for each in (only_a, only_b, sizes)))
        found.append((np.mean((low <= truth) & (truth <= high)), np.mean((below <= 0.03) & (above >= 0.03))))
    return np.array(found)


@pytest.mark.parametrize("design", DESIGNS)
def test_coverage_under_errors_that_cluster_by_clip(design):
    """Run with -s for the figures in the manual."""
    usual = coverage(design, 53, MIDDLE).mean(0)
    few = coverage(design, 12, MIDDLE).min(0)
    rare = np.vstack([coverage(design, clips, RARE) for clips in (12, 53)]).min(0)
    print(design, *(f"{a:.1%} / {b:.1%}" for a, b in (usual, few, rare)), sep=" | ")
    assert ((usual >= 0.93) & (usual <= 0.97)).all()
    assert (few >= 0.9).all()
    assert (rare >= 0.9).all()


@pytest.mark.parametrize("degrees", [1, 2, 3, 11, 52, 569, 100_000])
@pytest.mark.parametrize("family", [1, 10, 3000])
def test_t_quantile(degrees, family):
    expected = stats.t.isf(0.025 / family, degrees)
    assert t_quantile(degrees, family) == pytest.approx(expected, rel=1e-5 if family == 1 else 2e-3)


@pytest.mark.parametrize(("right", "clips"), [(0, 12), (12, 12), (9, 12), (2, 53), (17, 37)])
def test_one_outcome_a_clip_gives_wilsons_interval_at_students_t(right, clips):
    level = 2 * stats.norm.cdf(stats.t.ppf(0.975, clips - 1)) - 1
    expected = stats.binomtest(right, clips).proportion_ci(level, method="wilson")
    assert rate((str(i), i < right) for i in range(clips)).ci95 == pytest.approx(tuple(expected), abs=1e-5)


def test_many_clips_agree_with_a_bootstrap_over_clips():
    random = np.random.default_rng(1)
    hits = random.binomial(10, random.beta(1, 1, 400))
    expected = stats.bootstrap((hits / 10,), np.mean, n_resamples=3000, rng=random).confidence_interval
    found = ratio((str(clip), int(count), 10) for clip, count in enumerate(hits))
    assert found.ci95 == pytest.approx(tuple(expected), abs=0.003)


def test_copies_of_one_answer_add_no_certainty():
    once = rate((str(i), i < 4) for i in range(12))
    assert ratio((str(i), 20 * (i < 4), 20) for i in range(12)).ci95 == pytest.approx(once.ci95)


@pytest.mark.parametrize("items", [1, 9])
@pytest.mark.parametrize("clips", [1, 2, 12])
@pytest.mark.parametrize(("a", "b"), [(False, False), (True, True), (False, True), (True, False)])
def test_no_interval_has_zero_width(items, clips, a, b):
    names = [str(clip) for clip in range(clips)] * items
    alone, paired = rate((name, a) for name in names), difference(count_pairs((name, a, b) for name in names))
    for (low, high), estimate in ((alone.ci95, alone.rate), (paired.ci95, paired.difference)):
        assert -1 <= low <= estimate <= high <= 1
        assert high - low > 0.2


def test_nothing_to_count_has_no_rate():
    assert (rate([]).rate, rate([]).ci95, difference(count_pairs([])).ci95) == (None, None, None)


@pytest.mark.parametrize(("a", "b", "clips"), [(1, 3, 53), (9, 10, 12)])
def test_small_gaps_are_no_difference(a, b, clips):
    assert difference(count_pairs((str(i), i < a, i < b) for i in range(clips))).conclusion == "no difference"


def test_the_smallest_detectable_difference_is_shown_about_four_times_in_five():
    claimed = difference(count_pairs((str(i), i < 10, 10 <= i < 20) for i in range(53))).detectable
    cells = [(20 / 53 - claimed) / 2, (20 / 53 + claimed) / 2, 33 / 53]
    draws = np.random.default_rng(0).multinomial(1, cells, (TRIALS, 53)).astype(float)
    low, _, _ = difference_bounds(draws[..., 0], draws[..., 1], draws.sum(-1))
    assert 0.75 < np.mean(low > 0) < 0.85
