"""When a client aborts, and what it gives away."""

import gc
import traceback

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fl_client.common.errors import CancelledError
from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg import SecAggError, Step, VectorSpec, keys, vectors
from fl_client.secagg.client import SecAggClient
from tests.secagg.cohorts import SPECS, STEPS, Cohort

NO_POINT = b"\x02" + b"\xff" * 32
EARLY_DROPS = {4: Step.ADVERTISE_KEYS, 5: Step.SHARE_KEYS}


def assert_aborts(cohort, reason):
    with pytest.raises(SecAggError, match=reason):
        cohort.answer(0)
    with pytest.raises(SecAggError, match="has ended"):
        cohort.answer(0)


def live_key_pairs():
    return sum(type(thing) is keys.KeyPair for thing in gc.get_objects())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_neighbors": 5, "threshold": 1}, "at least 2"),
        ({"max_neighbors": 2, "threshold": 3}, "threshold of 3"),
        ({"max_neighbors": 5, "threshold": 3, "min_cohort": 6}, "minimum cohort of 6"),
    ],
)
def test_hopeless_settings_are_refused_at_once(options, reason):
    with pytest.raises(SecAggError, match=reason):
        SecAggClient(SPECS, **options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda pairs: pairs[:2], "2 clients, fewer than the threshold"),
        (lambda pairs: [*pairs[:2], {}, {"enc_pk": pairs[3].enc_pk}], "2 clients, fewer than the threshold"),
        (lambda pairs: [*pairs, {}], "lists 7 clients"),
        (lambda pairs: pairs[1:], "keys 0 times"),
        (lambda pairs: [*pairs[:5], pairs[0]], "keys 2 times"),
        (lambda pairs: [*pairs[:5], {"noise_pk": pairs[5].noise_pk, "enc_pk": b"short"}], "5 bytes instead of 33"),
        (lambda pairs: [*pairs[:5], {"noise_pk": bytes(65), "enc_pk": pairs[5].enc_pk}], "65 bytes instead of 33"),
        (lambda pairs: [*pairs[:5], {"noise_pk": pairs[5].noise_pk, "enc_pk": NO_POINT}], "no point"),
        (lambda pairs: [*pairs[:5], {"noise_pk": NO_POINT, "enc_pk": pairs[5].enc_pk}], "no point"),
    ],
)
def test_a_wrong_list_of_keys(change, reason):
    cohort = Cohort().run_to(Step.SHARE_KEYS)
    pairs = change(list(cohort.requests[0].pairs_of_public_keys))
    cohort.requests[0] = pb.ShareKeysRequest(pairs_of_public_keys=pairs, session_id=bytes(32))
    assert_aborts(cohort, reason)


@pytest.mark.parametrize("size", [0, 31, 33])
def test_a_session_id_of_the_wrong_size(size):
    cohort = Cohort().run_to(Step.SHARE_KEYS)
    cohort.requests[0].session_id = bytes(size)
    assert_aborts(cohort, "session id")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda shares: shares[:5], "for 5 clients instead of 6"),
        (lambda shares: [*shares, b""], "for 7 clients instead of 6"),
        (lambda shares: [*shares[:4], shares[1], b""], "had dropped out"),
        (lambda shares: [b"", shares[2], *shares[2:]], "authentication"),
        (lambda shares: [b"", shares[1][:-1], *shares[2:]], "authentication"),
        (lambda shares: [b"", b"x", *shares[2:]], "authentication"),
        (lambda shares: [*shares[:2], b"", b"", b"", b""], "2 clients, fewer than the threshold"),
    ],
)
def test_a_wrong_list_of_shares(change, reason):
    cohort = Cohort(drops=EARLY_DROPS).run_to(Step.MASKED_INPUT)
    shares = change(list(cohort.requests[0].encrypted_key_shares))
    cohort.requests[0] = pb.MaskedInputCollectionRequest(encrypted_key_shares=shares)
    assert_aborts(cohort, reason)


def test_shares_that_decrypt_but_do_not_parse():
    cohort = Cohort(2, 2).run_to(Step.SHARE_KEYS)
    ours, theirs = cohort.requests[0].pairs_of_public_keys
    neighbor = keys.KeyPair.generate()
    theirs.enc_pk = neighbor.public
    cohort.answer(0)
    encrypted = bytes(12) + AESGCM(neighbor.agree(ours.enc_pk)).encrypt(bytes(12), b"\xff", None)
    cohort.requests[0] = pb.MaskedInputCollectionRequest(encrypted_key_shares=[b"", encrypted])
    assert_aborts(cohort, "cannot be parsed")


def test_its_own_shares_sent_back():
    cohort = Cohort().run_to(Step.SHARE_KEYS)
    sent = cohort.answer(0).encrypted_key_shares
    cohort.requests[0] = pb.MaskedInputCollectionRequest(encrypted_key_shares=sent)
    assert_aborts(cohort, "own key shares")


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"update": np.array([0, 0, 1000, 0, 0])}, "'update' has a value outside its range, 0 to 999$"),
        ({"update": np.array([0, 0, -1, 0, 0])}, "'update' has a value outside its range, 0 to 999$"),
        ({"weight": np.array(1 << 63, np.uint64)}, "'weight' has a value outside its range"),
        ({"update": np.zeros(4, int)}, "5 values, not 4"),
        ({"update": np.zeros(5)}, "integers, not float64"),
        ({"other": np.zeros(5, int)}, "expects the vectors"),
    ],
)
def test_inputs_that_do_not_fit(inputs, reason):
    cohort = Cohort().run_to(Step.MASKED_INPUT)
    cohort.inputs[0] |= inputs
    assert_aborts(cohort, reason)


@pytest.mark.parametrize(
    ("dead", "reason"),
    [
        ([1], "this client as a dropout"),
        ([0], "unknown client"),
        ([7], "unknown client"),
        ([2, 2], "twice"),
        ([5], "already dropped out"),
        ([6], "already dropped out"),
        ([2, 3], "2 clients, fewer than the threshold"),
    ],
)
def test_a_wrong_list_of_dropouts(dead, reason):
    cohort = Cohort(drops=EARLY_DROPS).run_to(Step.UNMASK)
    cohort.requests[0] = pb.UnmaskingRequest(dead_3_client_ids=dead)
    assert_aborts(cohort, reason)


@pytest.mark.parametrize("step", STEPS[:3])
def test_a_cohort_that_shrinks_below_the_minimum(step):
    cohort = Cohort(drops={3: step}, min_cohort=6).run_to(step.following)
    assert_aborts(cohort, "5 clients, fewer than the minimum cohort of 6")


def test_a_step_out_of_order():
    cohort = Cohort().run_to(Step.SHARE_KEYS)
    cohort.requests[0] = pb.UnmaskingRequest()
    assert_aborts(cohort, "UNMASK was asked for when SHARE_KEYS was due")


@pytest.mark.parametrize("step", STEPS)
def test_no_step_is_taken_twice(step):
    cohort = Cohort().run_to(step)
    cohort.answer(0)
    assert_aborts(cohort, "was due|has ended")


def test_it_reveals_one_share_of_each_neighbor_that_shared():
    cohort = Cohort(drops={**EARLY_DROPS, 2: Step.MASKED_INPUT}).run_to(Step.UNMASK)
    kinds = [entry.WhichOneof("oneof_shares") for entry in cohort.answer(0).noise_or_prf_key_shares]
    assert kinds == ["prf_sk_share", "prf_sk_share", "noise_sk_share", "prf_sk_share", None, None]


def test_masking_offers_to_stop_for_each_block_of_each_mask():
    calls = []
    specs = {"x": VectorSpec(8 * vectors.BLOCK, 256)}
    cohort = Cohort(3, 2, specs=specs, check_stop=lambda: calls.append(None)).run_to(Step.MASKED_INPUT)
    calls.clear()
    cohort.answer(0)
    assert len(calls) >= 3 * 8


@pytest.mark.parametrize("step", STEPS[1:])
def test_a_stop_aborts_and_leaves_no_secret_in_the_traceback(step):
    stopping = False

    def check_stop():
        if stopping:
            raise CancelledError("stop")

    cohort = Cohort(check_stop=check_stop).run_to(step)
    stopping = True
    with pytest.raises(CancelledError) as raised:
        cohort.answer(0)
    variables = [value for frame, _ in traceback.walk_tb(raised.tb) for value in frame.f_locals.values()]
    assert not [value for value in variables if type(value).__name__ == "_Session"]
    assert_aborts(cohort, "has ended")


@pytest.mark.parametrize("end", [Cohort.sums, lambda cohort: [client.abort() for client in cohort.clients]])
def test_private_keys_are_dropped_at_the_end(end):
    cohort = Cohort(3, 2).run_to(Step.MASKED_INPUT)
    gc.disable()  # other tests' garbage must stay as it is
    try:
        before = live_key_pairs()
        end(cohort)
        assert before - live_key_pairs() == 2 * 3
    finally:
        gc.enable()
