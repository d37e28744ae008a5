"""The calls of secure aggregation. A step's call starts an operation, which ends when the cohort has taken it."""

from collections.abc import Callable

import attrs
from google.protobuf.message import Message
from starlette.requests import Request
from starlette.routing import Route

from fl_client.proto import secagg_pb2
from fl_client.proto import secure_aggregations_pb2 as fcp
from fl_client.secagg import Step
from fl_client.serving import wire
from fl_client.serving.cohort import Cohort
from fl_client.serving.open_round import Place
from fl_client.serving.operations import Answer
from fl_client.serving.protocol import ABORTED_BY_DEVICE, Service
from fl_client.serving.secure_round import SecureRound

_BYTES_PER_VECTOR = 1 << 10
"""For its name and framing."""


@attrs.frozen
class SecureService:
    _service: Service

    def routes(self) -> list[Route]:
        client, media = "/v1/secureaggregations/{aggregation}/clients/{token}", "/upload/v1/media/{aggregation}/{token}"
        posts = {
            f"{client}:start": self.start,
            f"{client}:advertisekeys": self.advertise_keys,
            f"{client}:sharekeys": self.share_keys,
            f"{media}/masked": self.upload_masked,
            f"{media}/nonmasked": self.upload_nonmasked,
            f"{client}:submit": self.submit,
            f"{client}:unmask": self.unmask,
            f"{client}:abort": self.abort,
        }
        return [self._service.route(path, handler) for path, handler in posts.items()]

    async def start(self, request: Request) -> Message:
        await wire.read_message(request, fcp.StartSecureAggregationRequest)
        (current, place), forwarding = self._place(request), self._service.forwarding(request)
        resource = {"data_upload_forwarding_info": forwarding}
        folder = f"{current.aggregation_id}/{place.token}"

        def answer() -> Message | None:
            if (cohort := current.join_cohort(place)) is None:
                return None
            return fcp.StartSecureAggregationResponse(
                secagg_protocol_forwarding_info=forwarding,
                secure_aggregands={
                    name: fcp.SecureAggregandExecutionInfo(modulus=spec.modulus) for name, spec in cohort.specs.items()
                },
                protocol_execution_info={
                    "expected_number_of_clients": len(cohort.places),
                    "minimum_surviving_clients_for_reconstruction": cohort.threshold,
                },
                masked_result_resource={**resource, "resource_name": f"{folder}/masked"},
                nonmasked_result_resource={**resource, "resource_name": f"{folder}/nonmasked"},
                client_token=place.token,
            )

        return self._service.operations.start(answer, fcp.StartSecureAggregationMetadata())

    async def advertise_keys(self, request: Request) -> Message:
        message = await wire.read_message(request, fcp.AdvertiseKeysRequest)
        cohort, place = self._cohort(request)
        await cohort.receive(place, Step.ADVERTISE_KEYS, message.advertise_keys)
        answer = _next(cohort, place, Step.ADVERTISE_KEYS, fcp.AdvertiseKeysResponse, "share_keys_server_request")
        return self._service.start_operation(answer, fcp.AdvertiseKeysMetadata)

    async def share_keys(self, request: Request) -> Message:
        message = await wire.read_message(request, fcp.ShareKeysRequest)
        cohort, place = self._cohort(request)
        await cohort.receive(place, Step.SHARE_KEYS, message.share_keys_client_response)
        answer = _next(cohort, place, Step.SHARE_KEYS, fcp.ShareKeysResponse, "masked_input_collection_server_request")
        return self._service.start_operation(answer, fcp.ShareKeysMetadata)

    async def upload_masked(self, request: Request) -> None:
        current, place = self._place(request)
        cohort = current.cohort_of(place)
        async with current.turn_to_upload(place):
            most_bytes = sum(spec.packed_size + _BYTES_PER_VECTOR for spec in cohort.specs.values())
            masked = wire.parse(secagg_pb2.MaskedInputCollectionResponse, await wire.read_body(request, most_bytes))
            await cohort.receive(place, Step.MASKED_INPUT, masked)

    async def upload_nonmasked(self, request: Request) -> None:
        """A plan that is served has nothing of use in it, so it is dropped."""
        self._cohort(request)
        await wire.read_body(request, wire.MESSAGE_BYTES)

    async def submit(self, request: Request) -> Message:
        await wire.read_message(request, fcp.SubmitSecureAggregationResultRequest)
        cohort, place = self._cohort(request)
        kind = fcp.SubmitSecureAggregationResultResponse
        answer = _next(cohort, place, Step.MASKED_INPUT, kind, "unmasking_server_request")
        return self._service.start_operation(answer, fcp.SubmitSecureAggregationResultMetadata, is_submission=True)

    async def unmask(self, request: Request) -> None:
        message = await wire.read_message(request, fcp.UnmaskRequest)
        cohort, place = self._cohort(request)
        await cohort.receive(place, Step.UNMASK, message.unmasking_client_response)

    async def abort(self, request: Request) -> None:
        await wire.read_message(request, fcp.AbortSecureAggregationRequest)
        current, place = self._place(request)
        await current.abort(place, ABORTED_BY_DEVICE)

    def _place(self, request: Request) -> tuple[SecureRound, Place]:
        current, place = self._service.place(request)
        if not isinstance(current, SecureRound):
            raise wire.RequestError(400, "The task does not use secure aggregation.")
        return current, place

    def _cohort(self, request: Request) -> tuple[Cohort, Place]:
        current, place = self._place(request)
        return current.cohort_of(place), place


def _next(cohort: Cohort, place: Place, step: Step, response: Callable[..., Message], field: str) -> Answer:
    """Answers with the device's next request, as `field` of a response, once the step has closed."""

    def answer() -> Message | None:
        request = cohort.request_after(place, step)
        return None if request is None else response(**{field: request})

    return answer
