"""The server's role in secure aggregation."""

from collections.abc import Mapping

import numpy as np
from google.protobuf.message import Message

from fl_client.common.tensors import Tensor
from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg import keys, shamir, vectors
from fl_client.secagg.errors import CohortFailedError, SecAggError
from fl_client.secagg.masks import apply_masks
from fl_client.secagg.steps import Step
from fl_client.secagg.vectors import VectorSpec

__all__ = ["CohortFailedError", "SecAggServer", "Step"]


class SecAggServer:
    """One cohort, in which every client is every other's neighbour. Clients are numbered from 0.

    For each of the four steps, pass the clients' messages to `receive`, and call `close_step` when none is `awaited` or
    time is up. The cohort gives a sum if at least `threshold` clients stay to the end. Calls from several threads
    need a lock.
    """

    def __init__(self, specs: Mapping[str, VectorSpec], *, clients: int, threshold: int) -> None:
        if not 2 <= threshold <= clients:
            raise SecAggError(f"the threshold must be from 2 to the cohort's {clients} clients, not {threshold}")
        self._specs = dict(specs)
        self._clients = clients
        self._threshold = threshold

        self._step = Step.ADVERTISE_KEYS
        self._alive = set(range(clients))
        self._answered: set[int] = set()
        self._failure: str | None = None

        self._public_keys: dict[int, pb.PairOfPublicKeys] = {}
        self._session_id = b""
        self._encrypted_shares: dict[int, list[bytes]] = {}  # by sender, then by recipient
        self._sharers: list[int] = []  # the clients that mask against each other
        self._included: set[int] = set()
        self._sums = {name: np.zeros(spec.length, np.uint64) for name, spec in specs.items()}
        self._revealed_shares: dict[int, list[bytes]] = {}  # by holder, then in the order of `_sharers`

    @property
    def step(self) -> Step:
        """DONE once the cohort has a sum, or has failed."""
        return self._step

    @property
    def awaited(self) -> frozenset[int]:
        """The live clients that have not answered this step."""
        return frozenset(self._alive - self._answered)

    @property
    def included(self) -> frozenset[int]:
        """The clients whose masked input is in the sum, even if they dropped out later. Nobody, after a failure."""
        return frozenset(self._included)

    def receive(self, client: int, message: Message) -> None:
        """Takes a client's answer to this step.

        A malformed, repeated or untimely one raises SecAggError and drops that client. The cohort goes on.
        """
        try:
            self._accept(client, message)
        except SecAggError:
            self.drop(client)
            raise
        self._answered.add(client)

    def drop(self, client: int) -> None:
        """Expects no more from a client. If its masked input has come, that stays in the sum."""
        self._alive.discard(client)

    def close_step(self) -> dict[int, Message]:
        """Drops the awaited clients, and gives each survivor its next request. There is none after UNMASK.

        Raises CohortFailedError if too few are left, or if their shares are wrong.
        """
        if self._step is Step.DONE:
            raise SecAggError("the cohort has already ended")
        self._alive &= self._answered
        close = {
            Step.ADVERTISE_KEYS: self._request_shares,
            Step.SHARE_KEYS: self._request_inputs,
            Step.MASKED_INPUT: self._request_unmasking,
            Step.UNMASK: self._unmask,
        }[self._step]
        try:
            requests = close()
        except SecAggError as error:
            self._fail(f"secure aggregation failed at the step {self._step.name}: {error}")
            raise CohortFailedError(self._failure) from None
        self._answered.clear()
        self._step = self._step.following
        return requests

    def result(self) -> dict[str, Tensor]:
        """The sums of the `included` clients' inputs, modulo each modulus, as flat uint64 arrays."""
        if self._failure is not None:
            raise CohortFailedError(self._failure)
        if self._step is not Step.DONE:
            raise SecAggError(f"the cohort has no sum yet: it is at the step {self._step.name}")
        return dict(self._sums)

    def _accept(self, client: int, message: Message) -> None:
        if client not in self._alive:
            raise SecAggError(f"client {client} is not in the cohort, or no longer")
        if client in self._answered:
            raise SecAggError(f"client {client} has already answered the step {self._step.name}")
        match self._step, message:
            case Step.ADVERTISE_KEYS, pb.AdvertiseKeys() as advertised:
                self._accept_keys(client, advertised.pair_of_public_keys)
            case Step.SHARE_KEYS, pb.ShareKeysResponse() as shares:
                self._accept_encrypted_shares(client, list(shares.encrypted_key_shares))
            case Step.MASKED_INPUT, pb.MaskedInputCollectionResponse() as masked:
                self._accept_input(client, masked)
            case Step.UNMASK, pb.UnmaskingResponse() as revealed:
                self._accept_revealed_shares(client, revealed)
            case _:
                raise SecAggError(f"{type(message).__name__} is no answer to the step {self._step.name}")

    def _accept_keys(self, client: int, pair: pb.PairOfPublicKeys) -> None:
        # Every neighbour would abort on a malformed key, and the first owner on a repeated one.
        keys.parse_public_key(pair.noise_pk)
        keys.parse_public_key(pair.enc_pk)
        if any(pair.noise_pk == other.noise_pk or pair.enc_pk == other.enc_pk for other in self._public_keys.values()):
            raise SecAggError("a public key is already another client's")
        self._public_keys[client] = pb.PairOfPublicKeys(noise_pk=pair.noise_pk, enc_pk=pair.enc_pk)

    def _accept_encrypted_shares(self, client: int, encrypted: list[bytes]) -> None:
        recipients = self._public_keys.keys() - {client}
        sizes = [keys.ENCRYPTED_SHARES_SIZE if other in recipients else 0 for other in range(self._clients)]
        if [len(shares) for shares in encrypted] != sizes:
            raise SecAggError("the encrypted key shares are not one pair for each live neighbour")
        self._encrypted_shares[client] = encrypted

    def _accept_input(self, client: int, masked: pb.MaskedInputCollectionResponse) -> None:
        if set(masked.vectors) != set(self._specs):
            raise SecAggError(f"a masked input must have exactly the vectors {sorted(self._specs)}")
        # All are checked before any is added, so a bad upload leaves nothing in the sum.
        inputs = {name: vectors.unpack(masked.vectors[name].encoded_vector, spec) for name, spec in self._specs.items()}
        vectors.check_inputs(self._specs, inputs)
        for name, spec in self._specs.items():
            self._sums[name] += inputs[name]
            self._sums[name] %= spec.modulus
        self._included.add(client)

    def _accept_revealed_shares(self, client: int, response: pb.UnmaskingResponse) -> None:
        entries = response.noise_or_prf_key_shares
        kinds = {owner: "prf_sk_share" if owner in self._included else "noise_sk_share" for owner in self._sharers}
        if [entry.WhichOneof("oneof_shares") for entry in entries] != [kinds.get(i) for i in range(self._clients)]:
            raise SecAggError("the revealed key shares are not those that were asked for")
        shares = [getattr(entries[owner], kind) for owner, kind in kinds.items()]
        if not all(shamir.is_share(share, keys.SECRET_SIZE) for share in shares):
            raise SecAggError("a revealed key share is malformed")
        self._revealed_shares[client] = shares

    def _request_shares(self) -> dict[int, Message]:
        self._check_enough()
        self._public_keys = {client: self._public_keys[client] for client in self._alive}
        pairs = [self._public_keys.get(client, pb.PairOfPublicKeys()) for client in range(self._clients)]
        self._session_id = keys.session_id(pairs)
        return {
            client: pb.ShareKeysRequest(pairs_of_public_keys=pairs, session_id=self._session_id)
            for client in sorted(self._alive)
        }

    def _request_inputs(self) -> dict[int, Message]:
        self._check_enough()
        self._sharers = sorted(self._alive)
        nothing = [b""] * self._clients
        sent = [self._encrypted_shares[sender] if sender in self._alive else nothing for sender in range(self._clients)]
        self._encrypted_shares.clear()
        return {
            client: pb.MaskedInputCollectionRequest(encrypted_key_shares=[shares[client] for shares in sent])
            for client in self._sharers
        }

    def _request_unmasking(self) -> dict[int, Message]:
        self._check_enough()
        dead = [client + 1 for client in self._sharers if client not in self._included]
        return {client: pb.UnmaskingRequest(dead_3_client_ids=dead) for client in sorted(self._alive)}

    def _check_enough(self) -> None:
        if len(self._alive) < self._threshold:
            raise SecAggError(f"{len(self._alive)} clients are left, fewer than the threshold of {self._threshold}")

    def _unmask(self) -> dict[int, Message]:
        secrets = shamir.reconstruct(self._revealed_shares, threshold=self._threshold, secret_size=keys.SECRET_SIZE)
        add: list[bytes] = []
        subtract: list[bytes] = []
        for owner, secret in zip(self._sharers, secrets, strict=True):
            if owner in self._included:
                subtract.append(secret)
                continue
            # Apply the pairwise masks that this dropout would have, which cancel its neighbours'.
            noise_keys = keys.KeyPair.from_secret(secret)
            if noise_keys.public != self._public_keys[owner].noise_pk:
                raise SecAggError(f"the shares of client {owner}'s noise key do not match its public key")
            for neighbor in self._included:
                seeds = add if neighbor < owner else subtract
                seeds.append(noise_keys.agree(self._public_keys[neighbor].noise_pk))
        for name, spec in self._specs.items():
            apply_masks(self._sums[name], name, spec, session_id=self._session_id, add=add, subtract=subtract)
        self._revealed_shares.clear()
        self._alive.clear()
        return {}

    def _fail(self, reason: str) -> None:
        self._failure = reason
        self._step = Step.DONE
        for state in (self._alive, self._included, self._sums, self._encrypted_shares, self._revealed_shares):
            state.clear()
