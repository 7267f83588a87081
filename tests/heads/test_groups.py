"""Copies, near copies and the user's groups stay on one side, and each class gets its share."""

import numpy as np
import pytest
from clouds import clouds, reworded
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import sgdcurves as sg
from sgdcurves.heads.fitting import TRAINED_ON, Sample, _distinct, _tuning_folds
from sgdcurves.heads.groups import Strata, copies, exact_copies, joined

NUMBERS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 25)), min_size=2, max_size=60)


def together(groups):
    return groups[:, None] == groups


def error_on_new_rows(head, columns):
    return 1 - head.score(*clouds(3000, columns, seed=1))


@given(NUMBERS)
def test_exact_copies_are_the_equal_rows(pairs):
    x = np.array(pairs) * np.where(np.arange(len(pairs)) % 2, 1.0, -1.0)[:, None]  # some are −0
    expected = (x[:, None] == x).all(axis=2)
    np.testing.assert_array_equal(together(exact_copies(x, np.arange(len(x)))), expected)


@given(NUMBERS)
def test_joined_groups_are_the_transitive_closure(pairs):
    one, other = np.array(pairs).T
    reach = together(one) | together(other)
    for _ in range(6):
        reach = reach @ reach
    np.testing.assert_array_equal(together(joined(one, other)), reach)


@given(NUMBERS, st.floats(0.05, 0.9), st.integers(0, 99))
def test_a_share_never_parts_a_group_and_takes_each_class_evenly(pairs, share, seed):
    (labels, groups), rng = np.array(pairs).T, np.random.default_rng(seed)
    held_out = Strata(labels, groups, rng).share(share, rng)
    assert held_out.any()
    assert not {*groups[held_out]} & {*groups[~held_out]}
    held_out = Strata(labels, np.arange(len(labels)), rng).share(share, rng)
    assert np.abs(np.bincount(labels, held_out) - share * np.bincount(labels)).max() < 1 + 1e-9


@pytest.mark.parametrize("times", [2, 3, 6])
def test_near_copies_are_found(times):
    x, y, origins = reworded(*clouds(100, 100), times)
    np.testing.assert_array_equal(together(copies(x, np.arange(len(y)), y)), together(origins))


def test_so_are_copies_that_an_affix_moves_far_but_all_alike():
    x, y, origins = reworded(*clouds(100, 300))
    x += 0.6 * np.random.default_rng(1).standard_normal((3, 300)).repeat(100, axis=0)
    assert np.mean(copies(x, np.arange(len(y)), y).reshape(3, 100).std(axis=0) == 0) > 0.95
    assert len(np.unique(copies(x, np.arange(len(y)), y))) >= len(np.unique(origins))


def test_distinct_rows_are_hardly_ever_taken_for_copies():
    for x, y in clouds(600, 2), clouds(600, 5), clouds(300, 300), load_digits(return_X_y=True):
        assert len(np.unique(copies(x, np.arange(len(y)), y))) > 0.97 * len(y)


def test_rows_of_a_few_values_repeat_by_chance_and_may_lie_on_both_sides():
    x = np.random.default_rng(0).integers(2, size=(400, 4))
    found = sg.probe(x, x[:, 0] + x[:, 1] + x[:, 2] > 1, folds=5)
    assert (found.error, found.notes) == (0, ())


@pytest.mark.parametrize(("noise", "options"), [(0, {"test": 0.4}), (0.25, {"folds": 5})])
def test_copies_do_not_hide_the_error(noise, options):
    x, y, _ = reworded(*clouds(120, 150), noise=noise)
    found, leaky = (sg.probe(x, y, allow_leaks=leaks, **options) for leaks in (False, True))
    low, high = found.error_interval
    assert low < error_on_new_rows(found.head, 150) < high
    assert leaky.error < low / 2
    assert "240 of the 360 rows are copies" in found.notes[0]


def test_copies_do_not_narrow_the_interval():
    x, y = clouds(120)
    once, thrice = (sg.probe(*reworded(x, y, times, 0)[:2], folds=5) for times in (1, 3))
    assert np.ptp(thrice.error_interval) == pytest.approx(np.ptp(once.error_interval), rel=0.15)


def test_groups_that_only_the_user_knows():
    x, y, origins = reworded(*clouds(40, 150, gap=1), times=8, noise=1.3)
    names = np.char.add("author ", origins.astype(str))
    found, leaky = (sg.probe(x, y, folds=5, groups=groups) for groups in (names, None))
    assert leaky.error_interval[1] < found.error_interval[0]
    held_out = sg.probe(x, y, test=0.3, groups=names).doubtful.row
    assert np.isin(origins, origins[held_out]).sum() == len(held_out)
    assert sg.Head().fit(x, y, groups=names).penalty_ > 10 * sg.Head().fit(x, y).penalty_


@pytest.mark.parametrize("kind", ["exact", "near", "named", "named, of few values"])
def test_the_penalty_is_judged_on_rows_without_a_copy_in_training(kind):
    noise = {"exact": 0, "near": 0.25}.get(kind, 2)
    x, y, origins = reworded(*clouds(100, 100), noise=noise)
    x = np.sign(x[:, :4]) if "few" in kind else x
    groups = origins if "named" in kind else None
    sample = _distinct(Sample(x, np.arange(len(y)), y, np.ones(len(y)), groups))
    folds, own = _tuning_folds(sample), origins[sample.places]
    assert (folds < TRAINED_ON).any()
    assert together(folds)[together(own)].all()


def test_own_test_rows_stay_and_their_copies_leave_the_training_rows():
    (x, y), (test_x, test_y) = clouds(100), clouds(50, seed=1)
    test_x[:7], test_y[:7] = x[20:27] + 0.01 * (np.arange(7) % 2)[:, None], y[20:27]
    found = sg.probe(x, y, (test_x, test_y))
    assert (found.train_rows, found.test_rows) == (93, 50)
    assert found.notes[0].startswith("7 of the 100 training rows are left out")
    groups = np.r_[np.arange(100), 95 + np.arange(50)]
    assert sg.probe(x, y, (test_x, test_y), groups=groups).train_rows == 88
    with pytest.raises(sg.InputError, match="nearly every training row has a copy"):
        sg.probe(x, y, (x, y))


def test_rare_positives_are_always_tested_in_their_share():
    labels = (np.arange(400) < 20).astype(int)
    for rng in map(np.random.default_rng, range(30)):
        assert labels[Strata(labels, np.arange(400), rng).share(0.1, rng)].sum() == 2


def test_classes_too_rare_to_train_on_count_as_mistakes():
    x, y = clouds(100, gap=30)
    y[:20] = 10 + np.arange(20)
    found = sg.probe(x, y, folds=5)
    assert found.error >= 0.2
    assert set(found.doubtful.row[:20]) == set(range(20))
    assert np.sum(sg.probe(x, y, test=0.25).doubtful.label >= 10) in (4, 5, 6)
