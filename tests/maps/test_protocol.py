"""What every geometry must do, in one test body for them all."""

import healpy
import numpy as np
import pytest

from xhos.maps.geometry.flat import Flat
from xhos.maps.geometry.grids import geometry
from xhos.maps.geometry.healpix import Healpix

GRIDS = [Flat(20, 24, 5.0), Healpix(8, "ring"), Healpix(8, "nested")]


@pytest.fixture(params=GRIDS, ids=repr)
def grid(request):
    return request.param


def test_wrapped_values_are_maps_on_that_grid(grid, rng):
    values = rng.standard_normal((2, np.prod(grid.shape)))
    maps = grid.wrap(values, ["channel"])
    assert geometry(maps) == grid
    assert maps.dims == ("channel", *grid.dims)
    np.testing.assert_array_equal(maps.values.reshape(2, -1), values)
    assert list(grid.positions(maps)) == (list(grid.dims) if grid.has_border else [])


def test_the_stored_order_changes_neither_noise_nor_pictures(grid):
    zeros = np.zeros(np.prod(grid.shape))
    ordered = grid.in_canonical_order()
    stored, canonical = (g.wrap(zeros, []).hos.add_noise(0.3, 1, 0).values for g in (grid, ordered))
    np.testing.assert_array_equal(grid.canonical(stored), canonical)
    np.testing.assert_array_equal(grid.from_canonical(canonical), stored)
    pictures = grid.as_images(stored), ordered.as_images(canonical)
    np.testing.assert_array_equal(*pictures)


@pytest.mark.parametrize(("kind", "expected"), [("peaks", 2), ("minima", 1)])
def test_extrema_counts_isolated_spikes(grid, kind, expected):
    pixels = np.zeros(np.prod(grid.shape), "f4")
    pixels[[100, 200, 300]] = 1, 1, -1
    bands = pixels.reshape(1, 1, 1, *grid.shape)
    settings = {"use": np.array([0]), "sigma": np.ones((1, 1)), "clamp": True}
    counts = grid.extrema(kind)(bands, edges=np.array([[[-2.0, 2.0]]]), **settings)
    assert counts.item() == expected


def test_a_picture_of_the_sphere_has_north_up_and_east_to_the_left():
    _, y, z = healpy.pix2vec(8, np.arange(768))
    towards_east, towards_north = Healpix(8, "ring").as_images(np.array([y, z]))
    assert towards_east[150, 150] > 0.95
    assert towards_north[-1, 300] > 0.95
