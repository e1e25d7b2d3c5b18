"""How often a study's table shows a difference, in seeded simulations. With -s they print their rates."""

import json
import os

import numpy as np
import pytest

from cliphive.runner.scoring.rates import count_pairs, difference
from cliphive.runner.scoring.study import Paired, corrected

from tests.support.runs import Clip, Turn, confirmed, ledger_of, write_run

STUDIES = int(os.environ.get("CLIPHIVE_SEEDS", "400"))
GROUPS = 3
# How much a cell's luck with a clip moves all its items, and how often it repeats a shared answer.
DESIGNS = {"independent": (0.8, 0), "alike": (0.4, 0.7)}


def simulate(random, clips, design, gain=0.0):
    """For six cells, whether each item of each clip is right, and each clip's chart. The last has a gain."""
    luck, repeats = DESIGNS[design]
    sizes, ease = random.integers(5, 14, clips), random.normal(0, 0.8, clips)

    def answers():
        chance = 1 / (1 + np.exp(-ease - random.normal(0, luck, clips)))
        return random.random((clips, 14)) < np.c_[np.repeat(chance[:, None], 13, 1), chance**2]

    shared = answers()
    cells = [np.where(random.random((clips, 14)) < repeats, shared, answers()) for _ in range(6)]
    cells[-1] |= random.random((clips, 14)) < 2 * gain  # half of the items were wrong
    return [[(row[:size], row[-1]) for row, size in zip(cell.tolist(), sizes, strict=True)] for cell in cells]


def paired(base, cell, *, by_group=False):
    both = list(enumerate(zip(base, cell, strict=True)))

    def items(start=0, step=1):
        pairs = ((n, zip(a[start::step], b[start::step], strict=True)) for n, ((a, _), (b, _)) in both)
        return count_pairs((clip, *pair) for clip, each in pairs for pair in each)

    match = count_pairs((clip, a, b) for clip, ((_, a), (_, b)) in both)
    slices = {f"g{group}": {"items": items(group, GROUPS)} for group in range(GROUPS) if by_group}
    return Paired({"items": items(), "match": match}, slices)


def every_gap(cells):
    return (gaps for whole, slices in corrected(cells) for gaps in (whole, *slices.values()))


def claims(gaps):
    return any(gap.conclusion != "no difference" for each in gaps for gap in each.values())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("clips", [12, 68])
def test_six_equal_cells_seldom_show_a_difference(clips, design):
    random, found = np.random.default_rng(0), []
    for _ in range(STUDIES):
        base, *others = simulate(random, clips, design)
        cells = [paired(base, cell, by_group=True) for cell in others]
        plain = [Paired(cell.whole) for cell in cells]
        alone = ({name: difference(counts) for name, counts in cell.whole.items()} for cell in cells)
        found.append((claims(every_gap(plain)), claims(every_gap(cells)), claims(alone)))
    table, by_group, uncorrected = np.mean(found, 0)
    print(f"\n{clips} clips, {design}: {table:.1%}, with --by {by_group:.1%}, uncorrected {uncorrected:.1%}")
    assert max(table, by_group) <= 0.07
    assert uncorrected > 0.07 or clips == 12


@pytest.mark.parametrize(("clips", "gain"), [(12, 0.4), (68, 0.15)])
def test_a_real_gain_is_found(clips, gain):
    random, found = np.random.default_rng(0), []
    for _ in range(STUDIES // 4):
        base, *others = simulate(random, clips, "independent", gain)
        found.append(corrected([paired(base, cell) for cell in others])[-1][0]["items"].conclusion)
    print(f"\n{clips} clips, {gain:+.0%}: found in {found.count('B is higher') / len(found):.1%}")
    assert found.count("B is higher") >= 0.7 * len(found)


def test_the_command_prints_the_intervals_that_are_simulated(tmp_path, command):
    base, *others = cells = simulate(np.random.default_rng(0), 12, "independent", 0.4)
    ledger = ledger_of({f"q{n}": "ny" for n in range(13)})
    for seed, cell in enumerate(cells):
        clips = {
            f"c{clip}": Clip(
                [Turn(f"q{n}", "ny"[right]) for n, right in enumerate(items)], confirmed("BA"[match])
            )
            for clip, (items, match) in enumerate(cell)
        }
        write_run(tmp_path / "grid" / str(seed), clips, ledger=ledger, seed=seed)
    rows = [
        f"c{clip},q{n},y,A,g{n % GROUPS}" for clip, (items, _) in enumerate(base) for n in range(len(items))
    ]
    (tmp_path / "gold.csv").write_text("\n".join(["clip,question,value,chart,group", *rows]))
    found = json.loads(command("score", "grid", "--gold", "gold.csv", "--by", "group", "--json").out)
    expected = corrected([paired(base, cell, by_group=True) for cell in others])
    assert found["family"] == 25
    for cell, (whole, slices) in zip(found["grid"][1:], expected, strict=True):
        assert [tuple(gap["ci95"]) for gap in cell["differences"].values()] == [
            g.ci95 for g in whole.values()
        ]
        assert tuple(cell["slice_differences"]["g1"]["items"]["ci95"]) == slices["g1"]["items"].ci95
