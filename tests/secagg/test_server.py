"""What a server does with wrong messages."""

import numpy as np
import pytest

from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg import CohortFailedError, SecAggError, Step, keys, shamir
from fl_client.secagg.server import SecAggServer
from tests.secagg.cohorts import SPECS, STEPS, Cohort

EVERYONE = set(range(6))
OTHERS = EVERYONE - {0}


def replace_entry(entries, index, value):
    entries[index] = value


def shifted(share, by=1):
    """A well-formed share with a wrong last limb."""
    limbs = np.frombuffer(share, ">u4").copy()
    limbs[-1] = (int(limbs[-1]) + by) % shamir.PRIME
    return limbs.tobytes()


MALFORMED = {
    Step.ADVERTISE_KEYS: [
        lambda message: message.Clear(),
        lambda message: setattr(message.pair_of_public_keys, "noise_pk", b"\x02" + b"\xff" * 32),
        lambda message: setattr(message.pair_of_public_keys, "enc_pk", b"short"),
    ],
    Step.SHARE_KEYS: [
        lambda message: message.encrypted_key_shares.pop(),
        lambda message: replace_entry(message.encrypted_key_shares, 1, b""),
        lambda message: replace_entry(message.encrypted_key_shares, 1, b"short"),
        lambda message: replace_entry(message.encrypted_key_shares, 0, bytes(keys.ENCRYPTED_SHARES_SIZE)),
    ],
    Step.MASKED_INPUT: [
        lambda message: message.vectors.pop("weight"),
        lambda message: message.vectors.get_or_create("other"),
        lambda message: setattr(message.vectors["weight"], "encoded_vector", bytes(5)),
        lambda message: setattr(message.vectors["update"], "encoded_vector", b"\xff" * 7),  # 1023, modulo 1000
    ],
    Step.UNMASK: [
        lambda message: message.noise_or_prf_key_shares.pop(),
        lambda message: message.noise_or_prf_key_shares[1].Clear(),
        lambda message: setattr(message.noise_or_prf_key_shares[1], "noise_sk_share", bytes(36)),
        lambda message: setattr(message.noise_or_prf_key_shares[1], "prf_sk_share", bytes(35)),
        lambda message: setattr(message.noise_or_prf_key_shares[1], "prf_sk_share", b"\xff" * 36),
    ],
}


@pytest.mark.parametrize("threshold", [1, 4])
def test_a_hopeless_threshold_is_refused(threshold):
    with pytest.raises(SecAggError, match="3 clients"):
        SecAggServer(SPECS, clients=3, threshold=threshold)


@pytest.mark.parametrize(("step", "damage"), [(step, damage) for step in STEPS for damage in MALFORMED[step]])
def test_a_malformed_message_drops_only_its_sender(step, damage):
    cohort = Cohort().run_to(step)
    message = cohort.answer(0)
    damage(message)
    with pytest.raises(SecAggError):
        cohort.server.receive(0, message)
    assert cohort.server.awaited == OTHERS
    assert cohort.sums() == cohort.sums_of(EVERYONE if step is Step.UNMASK else OTHERS)


@pytest.mark.parametrize("step", STEPS)
def test_a_repeated_message_drops_its_sender_and_counts_once(step):
    cohort = Cohort().run_to(step)
    message = cohort.answer(0)
    cohort.server.receive(0, message)
    with pytest.raises(SecAggError, match="already answered"):
        cohort.server.receive(0, message)
    assert 0 not in cohort.run_to(step.following).requests
    assert cohort.sums() == cohort.sums_of(EVERYONE if step in (Step.MASKED_INPUT, Step.UNMASK) else OTHERS)


def test_an_untimely_message_drops_its_sender():
    cohort = Cohort().run_to(Step.SHARE_KEYS)
    with pytest.raises(SecAggError, match="UnmaskingResponse is no answer to the step SHARE_KEYS"):
        cohort.server.receive(0, pb.UnmaskingResponse())
    assert cohort.sums() == cohort.sums_of(OTHERS)


def test_a_late_upload_stays_out_of_the_sum():
    cohort = Cohort(drops={0: Step.MASKED_INPUT}).run_to(Step.MASKED_INPUT)
    late = cohort.answer(0)
    with pytest.raises(SecAggError, match="not in the cohort"):
        cohort.run_to(Step.UNMASK).server.receive(0, late)
    assert cohort.sums() == cohort.sums_of(OTHERS)


@pytest.mark.parametrize("client", [-1, 6])
def test_an_unknown_client_is_refused(client):
    cohort = Cohort()
    with pytest.raises(SecAggError, match="not in the cohort"):
        cohort.server.receive(client, cohort.answer(0))


def test_copied_keys_drop_the_copier():
    cohort = Cohort()
    advertised = cohort.answer(1)
    cohort.server.receive(1, advertised)
    with pytest.raises(SecAggError, match="another client's"):
        cohort.server.receive(0, advertised)
    assert cohort.sums() == cohort.sums_of(OTHERS)


@pytest.mark.parametrize("liar", [0, 5])
def test_a_spare_share_exposes_a_wrong_one(liar):
    cohort = Cohort(threshold=5).run_to(Step.UNMASK)
    message = cohort.answer(liar)
    entry = message.noise_or_prf_key_shares[2]
    entry.prf_sk_share = shifted(entry.prf_sk_share)
    cohort.server.receive(liar, message)
    with pytest.raises(CohortFailedError, match="contradict"):
        cohort.sums()


def test_a_wrong_noise_key_is_exposed_without_a_spare_share():
    cohort = Cohort(threshold=5, drops={5: Step.MASKED_INPUT}).run_to(Step.UNMASK)
    message = cohort.answer(0)
    entry = message.noise_or_prf_key_shares[5]
    entry.noise_sk_share = shifted(entry.noise_sk_share)
    cohort.server.receive(0, message)
    with pytest.raises(CohortFailedError, match="do not match its public key"):
        cohort.sums()


def test_a_garbled_share_is_exposed_without_a_spare_share():
    cohort = Cohort(threshold=6).run_to(Step.UNMASK)
    message = cohort.answer(0)
    for entry in message.noise_or_prf_key_shares:
        entry.prf_sk_share = bytes(36)
    cohort.server.receive(0, message)
    with pytest.raises(CohortFailedError, match="no valid secret"):
        cohort.sums()


def test_there_is_no_result_before_the_end():
    with pytest.raises(SecAggError, match="no sum yet"):
        Cohort().run_to(Step.UNMASK).server.result()


def test_a_failed_cohort_has_ended_with_nothing():
    server = Cohort().run_to(Step.UNMASK).server
    with pytest.raises(CohortFailedError):
        server.close_step()
    assert server.step is Step.DONE
    assert not server.included
    with pytest.raises(CohortFailedError, match="fewer than the threshold"):
        server.result()
    with pytest.raises(SecAggError, match="already ended"):
        server.close_step()
