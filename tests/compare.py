import numpy as np


def assert_close(actual, expected, tolerance=1e-5):
    """Equal to within ``tolerance`` of the largest value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected))
    )
