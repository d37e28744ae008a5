"""Both roles together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_client.secagg import CohortFailedError, Step, VectorSpec, vectors
from fl_client.secagg.local import run_cohort
from tests.secagg.cohorts import SPECS, STEPS, Cohort, as_lists, exact_sums, moduli, random_inputs

vector_specs = st.dictionaries(
    st.text(max_size=4), st.builds(VectorSpec, st.integers(1, 20), moduli), min_size=1, max_size=3
)


@given(vector_specs, st.integers(2, 8), st.data())
def test_the_sum_is_exact_whoever_drops_out(specs, size, data):
    threshold = data.draw(st.integers(2, size))
    drops = data.draw(st.dictionaries(st.integers(0, size - 1), st.sampled_from(STEPS), max_size=size - threshold))
    inputs = random_inputs(specs, size)
    result = run_cohort(specs, inputs, threshold=threshold, drops=drops)
    assert result.included == {client for client in range(size) if drops.get(client) in (None, Step.UNMASK)}
    assert as_lists(result.sums) == exact_sums(specs, inputs, result.included)


@pytest.mark.parametrize("modulus", [2, 3, 1 << 32, (1 << 61) + 1, (1 << 62) - 1, 1 << 62])
def test_the_largest_values_with_a_dropout_at_each_step(modulus):
    inputs = [{"x": np.full(3, modulus - 1)}] * 9
    drops = dict(zip([0, 3, 5, 8], STEPS, strict=True))
    result = run_cohort({"x": VectorSpec(3, modulus)}, inputs, threshold=5, drops=drops)
    assert result.sums["x"].tolist() == [-6 % modulus] * 3


def test_inputs_of_any_shape_and_dtype_give_flat_uint64_sums():
    matrix = np.arange(6).reshape(2, 3)
    inputs = [{"x": matrix.astype(np.uint8)}, {"x": np.asfortranarray(matrix)}, {"x": matrix.astype(np.uint64)}]
    sums = run_cohort({"x": VectorSpec(6, 1 << 20)}, inputs, threshold=2).sums
    np.testing.assert_array_equal(sums["x"], 3 * np.arange(6, dtype=np.uint64), strict=True)
    assert inputs[2]["x"].tolist() == matrix.tolist()


@pytest.mark.parametrize("step", STEPS)
def test_below_the_threshold_the_cohort_fails(step):
    with pytest.raises(CohortFailedError, match=f"{step.name}.*threshold of 3"):
        run_cohort(SPECS, random_inputs(SPECS, 4), threshold=3, drops={0: step, 2: step})


@pytest.mark.parametrize("modulus", [1 << 32, 1 << 21, 3 << 8, 3 << 60])
def test_a_single_upload_looks_uniform(modulus):
    spec = VectorSpec(1 << 15, modulus)
    cohort = Cohort(3, 2, specs={"x": spec}).run_to(Step.MASKED_INPUT)
    cohort.inputs[1] = {"x": np.zeros(spec.length, np.int64)}
    upload = vectors.unpack(cohort.answer(1).vectors["x"].encoded_vector, spec).astype(np.int64)
    high, low = upload // (modulus // 16), upload % 16
    # The keys are really random. With 255 degrees of freedom, chance passes 450 less than once in 10^12 tries.
    for first, second in [(high, low), (high[::2], high[1::2])]:
        counts = np.bincount(16 * first + second, minlength=256)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 450


def test_the_same_input_is_masked_afresh_in_each_cohort():
    first, second = (Cohort().run_to(Step.MASKED_INPUT).answer(0) for _ in range(2))
    assert first != second
