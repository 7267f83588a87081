"""Rows without labels."""

import numpy as np
import pytest
from feature_files import WRITERS, X, frame, read_rows, written

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", WRITERS)
def test_labels_beside_the_rows_are_passed_over(tmp_path, name):
    np.testing.assert_array_equal(read_rows(written(tmp_path, name)), X)


def test_rows_need_no_labels(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.savetxt(tmp_path / "a.txt", X)
    frame().drop(columns="label").to_csv(tmp_path / "a.csv", index=False)
    frame().assign(label=None).to_csv(tmp_path / "b.csv", index=False)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_rows(path), X)
