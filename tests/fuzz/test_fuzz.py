"""A short, seeded run of each fuzz target, and the inputs that once found a fault."""

import pytest

from tests.fuzz.targets import TARGETS, mutations
from tests.support.paths import TESTDATA

SLOW = {"flatbuffer": 300, "graph_structure": 150, "graph_def": 100, "examples": 300, "plan": 500}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.slow
def test_random_damage_raises_only_our_own_errors(name):
    target = TARGETS[name]
    for seed in target.seeds():
        target.read(seed)
    for data in mutations(target.seeds(), SLOW.get(name, 1500)):
        target(data)


@pytest.mark.parametrize("path", sorted(TESTDATA.glob("fuzz/*/*")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_what_the_fuzzer_found(path):
    TARGETS[path.parent.name](path.read_bytes())
