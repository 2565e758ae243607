import numpy as np
import pytest

from fedkit.randomness import derive, permutation


@pytest.mark.parametrize("size", [1, 2, 3, 60, 127, 128, 129, 1000])
def test_a_permutation_is_numpys_own_and_leaves_the_generator_where_that_does(size):
    """Saved runs go on with the shuffles that they would have had."""
    for seed in range(20):
        ours, theirs = derive(seed, "training"), derive(seed, "training")
        for _ in range(3):
            np.testing.assert_array_equal(permutation(ours, size), theirs.permutation(size), strict=True)
        assert ours.random() == theirs.random()
