from functools import reduce
from operator import add

import numpy as np
import pytest

from rigsync.datasets.statistics import QUANTILES, Summary, load_summaries, save_summaries

SHAPES = {
    "drifting": lambda random, n, part: random.normal(3 * part, 1, n),
    "heavy tails": lambda random, n, part: random.standard_cauchy(n),
    "growing": lambda random, n, part: random.normal(0, 10.0 ** (3 * part - 12), n),
    "far from zero": lambda random, n, part: random.normal(-1e6, 1e-3, n),
    "two values": lambda random, n, part: random.integers(0, 2, n) * 0.085,
    "zero at first": lambda random, n, part: random.uniform(-1, 1, n) * (part > 2),
    "stamps": lambda random, n, part: 1.8e18 + 1e11 * part + 3.3e7 * np.arange(n),
    "constant": lambda random, n, part: np.full(n, 0.1),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_merged_summaries_match_numpy_on_all_rows(shape):
    random = np.random.default_rng(1)
    sizes = [1, 400, 2, 3000, 57, 900]
    parts = [SHAPES[shape](random, n, part) for part, n in enumerate(sizes)]
    parts = [np.stack([part, -2 * part], axis=1) for part in parts]
    rows = np.concatenate(parts)

    merged = reduce(add, map(Summary.of, parts))

    figures = merged.figures()
    assert np.array_equal(merged.bins, Summary.of(rows).bins)
    assert np.array_equal(figures["min"], rows.min(axis=0))
    assert np.array_equal(figures["max"], rows.max(axis=0))
    assert figures["mean"] == pytest.approx(rows.mean(axis=0), rel=1e-9)
    assert figures["std"] == pytest.approx(rows.std(axis=0), rel=1e-6)
    for name, share in QUANTILES.items():
        error = np.abs(figures[name] - np.quantile(rows, share, axis=0))
        assert np.all(error <= 1e-3 * np.ptp(rows, axis=0))


def test_counted_levels_are_exact_and_unused_ones_do_not_count():
    counts = np.zeros(256, int)
    counts[[10, 20, 200]] = 5, 90, 5
    figures = Summary.of(np.arange(256), counts).figures()
    names = ("min", "q01", "q50", "q99", "max")
    assert [figures[name][0] for name in names] == [10, 10, 20, 200, 200]


def test_a_summary_survives_a_file(tmp_path):
    summary = Summary.of(np.random.default_rng(0).normal(size=(50, 3)))
    save_summaries(tmp_path / "summary", {"observation.state": summary})
    loaded = load_summaries(tmp_path / "summary")["observation.state"]
    np.testing.assert_equal(loaded.figures(), summary.figures())
