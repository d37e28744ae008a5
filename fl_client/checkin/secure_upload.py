"""A device's part in FCP's secure aggregation over HTTP. It needs the `cryptography` library."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TypeVar

import attrs
from google.protobuf.message import Message

from fl_client.checkin.context import RoundContext
from fl_client.checkin.journal import LateAbortError
from fl_client.checkin.protocol import Session, reported_code
from fl_client.checkin.service import Service, segment
from fl_client.checkin.transport.loop import all_of, best_effort
from fl_client.common import errors
from fl_client.common.tensors import Tensor
from fl_client.consent.cohorts import CohortTerms
from fl_client.proto import secure_aggregations_pb2 as http
from fl_client.proto.checkin_pb2 import TaskAssignment
from fl_client.result import RunResult, outcome_of
from fl_client.secagg import SecAggError, VectorSpec, vectors
from fl_client.secagg.client import SecAggClient

_Response = TypeVar("_Response", bound=Message)


def upload_securely(
    context: RoundContext,
    session: Session,
    task: TaskAssignment,
    run: RunResult,
    checkpoint: bytes | None,
    terms: CohortTerms,
) -> None:
    """Sends the run's secure tensors under masks, and `checkpoint` as it is. It returns once the last step is taken."""
    start = context.wait_for(session.start_secure_aggregation(task, run.seconds))
    token = start.client_token or task.authorization_token
    path = f"/v1/secureaggregations/{segment(task.aggregation_id)}/clients/{segment(token)}"
    origin = session.aggregation_service(task)
    cohort = _Cohort(context, start, origin, origin.forwarded(start.secagg_protocol_forwarding_info), path, terms)
    try:
        cohort.take_part({name: tensor.values for name, tensor in run.secure_tensors.items()}, checkpoint)
    except errors.ServerAbortedError:
        raise
    except errors.FlClientError as error:
        cohort.abort(error)
        raise


@contextlib.contextmanager
def _input_may_count() -> Iterator[None]:
    """Once the masked input's upload has begun, the others' shares are enough to put it in the sum."""
    try:
        yield
    except errors.ServerAbortedError as error:
        raise LateAbortError(f"{error} The update may be in the cohort's sum.", error.code) from None


@attrs.frozen(repr=False)
class _Cohort:
    """The steps after the start. They compute on the round's thread, and only their calls run on the event loop."""

    context: RoundContext
    start: http.StartSecureAggregationResponse
    origin: Service
    """The one that answered the start, to which the others are relative."""
    service: Service
    path: str
    terms: CohortTerms

    def take_part(self, inputs: Mapping[str, Tensor], checkpoint: bytes | None) -> None:
        specs, execution = self._specs_for(inputs), self.start.protocol_execution_info
        clients, threshold = (
            execution.expected_number_of_clients,
            execution.minimum_surviving_clients_for_reconstruction,
        )
        self.terms.check_size(clients)
        self.terms.check_threshold(threshold, clients)
        try:
            with contextlib.ExitStack() as stack:
                client = SecAggClient(
                    specs,
                    max_neighbors=clients,
                    threshold=threshold,
                    min_cohort=self.terms.min_cohort,
                    check_stop=self.context.pause.sit_out,
                )
                stack.callback(client.abort)  # drops the secrets, however this ends
                self._take_steps(client, inputs, checkpoint)
        except SecAggError as error:
            raise errors.InvalidReplyError(
                f"The device has left secure aggregation: {error}. Tell the server's operator."
            ) from None

    def abort(self, error: errors.FlClientError) -> None:
        """Tells the server, so that the cohort need not wait. It gets a status code, and no text about the cause."""
        status = {"code": reported_code(outcome_of(error)), "message": "Client-initiated abort."}
        call = self.service.post("abort", f"{self.path}:abort", http.AbortSecureAggregationRequest(status=status))
        with contextlib.suppress(errors.CancelledError):
            self.context.send_report(best_effort(call))

    def _specs_for(self, inputs: Mapping[str, Tensor]) -> dict[str, VectorSpec]:
        aggregands = self.start.secure_aggregands
        if set(aggregands) != set(inputs):
            raise errors.InvalidReplyError(
                f"The server's secure aggregands are not the plan's outputs, {sorted(inputs)}. Tell its operator."
            )
        try:
            specs = {name: VectorSpec(values.size, aggregands[name].modulus) for name, values in inputs.items()}
            vectors.check_inputs(specs, inputs)
        except SecAggError as error:
            raise errors.InvalidArgumentError(
                f"The plan's outputs do not fit the server's moduli: {error}. Tell its operator."
            ) from None
        return specs

    def _take_steps(self, client: SecAggClient, inputs: Mapping[str, Tensor], checkpoint: bytes | None) -> None:
        advertised = http.AdvertiseKeysRequest(advertise_keys=client.advertise_keys())
        keys = self._step("advertise_keys", advertised, http.AdvertiseKeysResponse).share_keys_server_request
        self.terms.check_size(sum(1 for pair in keys.pairs_of_public_keys if pair.noise_pk))

        shared = http.ShareKeysRequest(share_keys_client_response=client.share_keys(keys))
        shares = self._step("share_keys", shared, http.ShareKeysResponse).masked_input_collection_server_request
        sharers = 1 + sum(1 for each in shares.encrypted_key_shares if each)
        self.terms.check_size(sharers)

        masked = client.mask(shares, inputs).SerializeToString()
        with _input_may_count():
            dropouts = self.context.wait_for(self._submit(masked, checkpoint)).unmasking_server_request
        self.terms.check_size(sharers - len(dropouts.dead_3_client_ids))

        revealed = http.UnmaskRequest(unmasking_client_response=client.unmask(dropouts))
        with _input_may_count():
            self.context.wait_for(self.service.post("unmask", f"{self.path}:unmask", revealed))

    def _step(self, kind: str, request: Message, response_type: type[_Response]) -> _Response:
        path = f"{self.path}:{kind.replace('_', '')}"
        return self.context.wait_for(self.service.operate(kind, path, request, response_type))

    async def _submit(self, masked: bytes, checkpoint: bytes | None) -> http.SubmitSecureAggregationResultResponse:
        uploads = [(self.start.masked_result_resource, masked)]
        request = http.SubmitSecureAggregationResultRequest(
            masked_result_resource_name=self.start.masked_result_resource.resource_name
        )
        if checkpoint is not None:
            uploads.append((self.start.nonmasked_result_resource, checkpoint))
            request.nonmasked_result_resource_name = self.start.nonmasked_result_resource.resource_name
        await all_of(*(self.origin.upload(resource, content, is_gzipped=False) for resource, content in uploads))
        return await self.service.submitting().operate(
            "submit", f"{self.path}:submit", request, http.SubmitSecureAggregationResultResponse
        )
