import pytest
from support.random_runs import random_run

from tokengraft import InputError


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_a_random_run_keeps_the_promises_or_refuses_its_input(first, tmp_path):
    ends = [random_run(seed, tmp_path / str(seed)) for seed in range(first, first + 20)]
    assert sum(isinstance(end, InputError) for end in ends) < 14
