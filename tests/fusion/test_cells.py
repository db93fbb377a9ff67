import numpy as np
import pytest

from distmvs.fusion import cells


def rows_at(xyz):
    count = len(xyz)
    return cells.as_rows(xyz, np.zeros((count, 3)), np.zeros((count, 3)), np.zeros(count), np.arange(count) % 256)


def as_set(pieces):
    return sorted(np.concatenate([piece.view("S35") for piece in pieces]).tolist())


@pytest.mark.parametrize("cell_size", [0.25, 4, 2**20])
def test_every_point_lands_in_its_own_cell_once(cell_size, monkeypatch):
    monkeypatch.setattr(cells, "PIECE_POINTS", 500)
    xyz = np.random.default_rng(0).normal(0, 0.05, (5000, 3)).cumsum(axis=0)
    xyz[::50] = xyz[::50].round()  # on the faces of cells
    rows = rows_at(xyz)
    pieces = list(cells.split_by_cell(rows, cell_size))
    for cell, piece in pieces:
        assert 0 < len(piece) <= 500
        for index, axis in zip(cell, "xyz", strict=True):
            assert (index * cell_size <= piece[axis]).all()
            assert (piece[axis] < (index + 1) * cell_size).all()
    assert as_set(piece for _, piece in pieces) == as_set([rows])


@pytest.mark.parametrize("spread", [0, 1e-9, 1e6])
def test_groups_hold_all_points_and_are_bounded_even_where_points_coincide(spread):
    rows = rows_at(np.random.default_rng(1).random((70_000, 3)) * spread + 5)
    groups = list(cells.compact_groups(np.array_split(rows, 3)))
    assert as_set(groups) == as_set([rows])
    assert max(map(len, groups)) <= 1.25 * cells.GROUP_POINTS


def test_a_lone_point_is_kept_as_it_is():
    rows = rows_at(np.array([[1.5, -2, 3]]))
    assert as_set(cells.compact_groups([rows])) == as_set([rows_at(np.array([[1.5, -2, 3]]))])


def test_a_crowded_cell_is_split_into_files_of_bounded_size():
    counts = [cells.PIECE_POINTS] * 5000  # past 2 ** 32 in all
    runs = list(cells.split_into_parts(counts))
    assert all(sum(counts[run]) <= cells.PART_POINTS for run in runs)
    assert sum(sum(counts[run]) for run in runs) == sum(counts) > 2**32
