"""A device's role in secure aggregation."""

import secrets
import traceback
from collections.abc import Callable, Mapping
from typing import TypeVar

import attrs
import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.proto import secagg_pb2 as pb
from fl_client.secagg import keys, shamir, vectors
from fl_client.secagg.errors import SecAggError
from fl_client.secagg.masks import apply_masks
from fl_client.secagg.steps import Step
from fl_client.secagg.vectors import VectorSpec

_Response = TypeVar("_Response")


class SecAggClient:
    """One device's part in one cohort.

    Call `advertise_keys`, `share_keys`, `mask` and `unmask`, once each and in that order. They raise SecAggError if the
    server breaks the protocol, or if the clients alive are fewer than `threshold` or `min_cohort`. Like
    `max_neighbors`, those count this client too. `check_stop` is called often, and raises to interrupt a step.

    Any exception aborts. After that, or after the last step, the secrets are gone and no step can be taken.
    """

    def __init__(
        self,
        specs: Mapping[str, VectorSpec],
        *,
        max_neighbors: int,
        threshold: int,
        min_cohort: int = 0,
        check_stop: Callable[[], None] = vectors.never_stop,
    ) -> None:
        if threshold < 2:
            raise SecAggError(f"the threshold must be at least 2, not {threshold}")
        settings = _Settings(dict(specs), max_neighbors, threshold, min_cohort, check_stop)
        settings.check_alive(max_neighbors)
        self._session: _Session | None = _Session(settings)
        self._step = Step.ADVERTISE_KEYS

    def advertise_keys(self) -> pb.AdvertiseKeys:
        """This client's public keys, which serve for this cohort alone."""
        return self._take(Step.ADVERTISE_KEYS, lambda session: pb.AdvertiseKeys(pair_of_public_keys=session.public))

    def share_keys(self, request: pb.ShareKeysRequest) -> pb.ShareKeysResponse:
        """Shares of this client's two secrets, encrypted for each neighbour."""
        return self._take(Step.SHARE_KEYS, lambda session: session.share_keys(request))

    def mask(
        self, request: pb.MaskedInputCollectionRequest, inputs: Mapping[str, Tensor]
    ) -> pb.MaskedInputCollectionResponse:
        """The inputs under masks. They must pass `vectors.check_inputs`, and are read in row-major order."""
        return self._take(Step.MASKED_INPUT, lambda session: session.mask(request, inputs))

    def unmask(self, request: pb.UnmaskingRequest) -> pb.UnmaskingResponse:
        """For each neighbour, the share of one of its two secrets."""
        return self._take(Step.UNMASK, lambda session: session.unmask(request))

    def abort(self) -> None:
        """Drops the secrets. It is harmless after the end."""
        self._session = None
        self._step = Step.DONE

    def _take(self, step: Step, respond: Callable[["_Session"], _Response]) -> _Response:
        try:
            if self._session is None:
                raise SecAggError("this client's part in secure aggregation has ended")
            if step is not self._step:
                raise SecAggError(f"the step {step.name} was asked for when {self._step.name} was due")
            response = respond(self._session)
        except BaseException as error:
            self.abort()
            traceback.clear_frames(error.__traceback__)  # their variables hold secrets
            raise
        self._step = step.following
        if self._step is Step.DONE:
            self._session = None
        return response


@attrs.frozen
class _Settings:
    specs: Mapping[str, VectorSpec]
    max_neighbors: int
    threshold: int
    min_cohort: int
    check_stop: Callable[[], None]

    def check_alive(self, alive: int) -> None:
        if alive < self.threshold:
            raise SecAggError(f"the cohort has {alive} clients, fewer than the threshold of {self.threshold}")
        if alive < self.min_cohort:
            raise SecAggError(f"the cohort has {alive} clients, fewer than the minimum cohort of {self.min_cohort}")


@attrs.frozen(repr=False)
class _Neighbor:
    """What this client has in common with another."""

    encryption_key: bytes
    mask_seed: bytes
    encrypted_shares: bytes
    """As we sent them."""


class _Session:
    """The steps themselves, and every secret. A client's index is its place in the server's list of keys."""

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self._noise_keys = keys.KeyPair.generate()
        self._encryption_keys = keys.KeyPair.generate()
        self._self_mask_seed = secrets.token_bytes(keys.SECRET_SIZE)
        self.public = pb.PairOfPublicKeys(noise_pk=self._noise_keys.public, enc_pk=self._encryption_keys.public)
        self._session_id = b""
        self._index = 0
        self._listed = 0  # dropouts included
        self._neighbors: dict[int, _Neighbor] = {}
        self._held_shares: dict[int, pb.PairOfKeyShares] = {}  # by the owner of the secrets, ourselves included

    def share_keys(self, request: pb.ShareKeysRequest) -> pb.ShareKeysResponse:
        settings, pairs = self._settings, request.pairs_of_public_keys
        if len(pairs) > settings.max_neighbors:
            raise SecAggError(f"the server lists {len(pairs)} clients, after announcing {settings.max_neighbors}")
        if len(request.session_id) != keys.SESSION_ID_SIZE:
            raise SecAggError(f"the session id has {len(request.session_id)} bytes instead of {keys.SESSION_ID_SIZE}")
        alive = {index: pair for index, pair in enumerate(pairs) if pair.noise_pk and pair.enc_pk}
        settings.check_alive(len(alive))
        self._session_id, self._index, self._listed = request.session_id, self._own_index(alive), len(pairs)

        noise_shares = shamir.split(self._noise_keys.secret(), holders=len(pairs), threshold=settings.threshold)
        seed_shares = shamir.split(self._self_mask_seed, holders=len(pairs), threshold=settings.threshold)
        encrypted = [b""] * len(pairs)
        for index, pair in alive.items():
            settings.check_stop()
            shares = pb.PairOfKeyShares(noise_sk_share=noise_shares[index], prf_sk_share=seed_shares[index])
            if index == self._index:
                self._held_shares[index] = shares
            else:
                key = self._encryption_keys.agree(pair.enc_pk)
                encrypted[index] = keys.encrypt_shares(key, shares)
                self._neighbors[index] = _Neighbor(key, self._noise_keys.agree(pair.noise_pk), encrypted[index])
        return pb.ShareKeysResponse(encrypted_key_shares=encrypted)

    def mask(
        self, request: pb.MaskedInputCollectionRequest, inputs: Mapping[str, Tensor]
    ) -> pb.MaskedInputCollectionResponse:
        settings = self._settings
        vectors.check_inputs(settings.specs, inputs)
        self._accept_shares(request)
        settings.check_alive(len(self._held_shares))

        lower = [self._neighbors[index].mask_seed for index in self._held_shares if index < self._index]
        higher = [self._neighbors[index].mask_seed for index in self._held_shares if index > self._index]
        response = pb.MaskedInputCollectionResponse()
        for name, spec in settings.specs.items():
            values = inputs[name].astype(np.uint64, order="C").ravel()
            apply_masks(
                values,
                name,
                spec,
                session_id=self._session_id,
                add=[self._self_mask_seed, *lower],
                subtract=higher,
                check_stop=settings.check_stop,
            )
            response.vectors[name].encoded_vector = vectors.pack(values, spec, settings.check_stop)
        return response

    def unmask(self, request: pb.UnmaskingRequest) -> pb.UnmaskingResponse:
        self._settings.check_stop()
        dead: set[int] = set()
        for number in request.dead_3_client_ids:
            index = number - 1
            if index == self._index:
                raise SecAggError("the server lists this client as a dropout")
            if not 0 <= index < self._listed:
                raise SecAggError("the server lists an unknown client as a dropout")
            if index in dead:
                raise SecAggError("the server lists a dropout twice")
            if index not in self._held_shares:
                raise SecAggError("the server lists a dropout that had already dropped out")
            dead.add(index)
        self._settings.check_alive(len(self._held_shares) - len(dead))

        revealed = [pb.NoiseOrPrfKeyShare() for _ in range(self._listed)]
        for index, shares in self._held_shares.items():
            if index in dead:
                revealed[index].noise_sk_share = shares.noise_sk_share
            else:
                revealed[index].prf_sk_share = shares.prf_sk_share
        return pb.UnmaskingResponse(noise_or_prf_key_shares=revealed)

    def _own_index(self, alive: Mapping[int, pb.PairOfPublicKeys]) -> int:
        own = (self.public.noise_pk, self.public.enc_pk)
        indices = [index for index, pair in alive.items() if (pair.noise_pk, pair.enc_pk) == own]
        if len(indices) != 1:
            raise SecAggError(f"the server lists this client's keys {len(indices)} times instead of once")
        return indices[0]

    def _accept_shares(self, request: pb.MaskedInputCollectionRequest) -> None:
        received = request.encrypted_key_shares
        if len(received) != self._listed:
            raise SecAggError(f"the server sent key shares for {len(received)} clients instead of {self._listed}")
        # A pair of clients has one key for both directions, so our own shares would decrypt. Held as a neighbour's,
        # they would be revealed in the last step.
        sent = {neighbor.encrypted_shares for neighbor in self._neighbors.values()}
        for index, encrypted in enumerate(received):
            self._settings.check_stop()
            if index == self._index or not encrypted:
                continue
            if index not in self._neighbors:
                raise SecAggError("the server sent key shares from a client that had dropped out")
            if encrypted in sent:
                raise SecAggError("the server sent this client's own key shares back as a neighbour's")
            self._held_shares[index] = keys.decrypt_shares(self._neighbors[index].encryption_key, encrypted)
