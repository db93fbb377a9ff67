"""Comparing results."""

import numpy as np

from distmvs.store.arrow import as_numpy


def as_array(table):
    """[N, columns] float64, in an order that does not depend on the table's."""
    rows = np.stack([as_numpy(column).astype(np.float64) for column in table.columns], axis=1)
    return rows[np.lexsort(rows.T[::-1])]


def same_points(one, other):
    """Every value of every point of two results, exactly."""
    return one.point_count > 0 and np.array_equal(as_array(one.points()), as_array(other.points()))
