"""No random operation on a stack loses a resource or violates a policy."""

import random

import pytest

from tests.functional.lifecycle_model import LifecycleModel

pytestmark = pytest.mark.updates


def test_random_steps_lose_nothing_and_keep_hard_policies(
    cloud, database, pytestconfig
):
    rng = random.Random(pytestconfig.getoption('lifecycle_seed'))
    model = LifecycleModel(cloud, rng)
    for _ in range(pytestconfig.getoption('lifecycle_rounds')):
        for step in rng.sample(model.steps, len(model.steps)):
            print(step.__name__)
            model.run_step(step)
    model.delete_stacks()
    database.wait_until_empty()
