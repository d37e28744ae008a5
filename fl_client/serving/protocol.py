"""FCP's HTTP protocol, call by call, in the order in which a device makes them."""

import datetime
import functools
import hmac
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fl_client.proto import checkin_pb2 as fcp
from fl_client.serving import pacing, wire
from fl_client.serving.config import Access
from fl_client.serving.open_round import OpenRound, Place
from fl_client.serving.operations import Answer, Operations
from fl_client.serving.population import Admission, Population
from fl_client.serving.secure_round import SecureRound
from fl_client.serving.task import ServedTask

LONGEST_WAIT_SECONDS = 5.0
"""How long a device's request for a task is held, for a round that is about to open."""
_PLAN_MAX_AGE = datetime.timedelta(days=30)
ABORTED_BY_DEVICE = "INTERRUPTED"
_OUTCOMES = {fcp.CANCELLED: ABORTED_BY_DEVICE, fcp.UNIMPLEMENTED: "DECLINED"}
_OTHER_FAILURE = "DEVICE_ERROR"
"""A device does not say how its computation failed, since that could tell something about its examples."""
Handler: TypeAlias = Callable[[Request], Awaitable[Message | None]]


class Service:
    """The handlers. Each returns its response's message, or None for an empty one, or raises `RequestError`."""

    def __init__(self, populations: Mapping[str, Population], access: Access, pacer: pacing.Pacer) -> None:
        self.populations, self.operations = populations, Operations()
        self.tasks: Sequence[ServedTask] = [task for each in populations.values() for task in each.tasks]
        self._access, self._pacer = access, pacer
        self._session_key = secrets.token_bytes()

    def routes(self) -> list[Route]:
        population, client = "/v1/populations/{population:path}", "/v1/aggregations/{aggregation}/clients/{token}"
        posts: dict[str, Handler] = {
            "/v1/eligibilityevaltasks/{population:path}:request": self.request_eligibility_eval_task,
            population + "/eligibilityevaltasks/{session}:reportresult": self.report_eligibility_eval_result,
            population + "/taskassignments/{session}:start": self.start_task_assignment,
            population + "/taskassignments/{session}:performmultiple": self.perform_multiple_task_assignments,
            population + "/taskassignments/{session}:reportresult": self.report_task_result,
            client + ":startdataupload": self.start_aggregation_data_upload,
            "/upload/v1/media/{aggregation}/{token}": self.upload,
            client + ":submit": self.submit_aggregation_result,
            client + ":abort": self.abort_aggregation,
            "/v1/operations/{operation}:cancel": self.cancel_operation,
        }
        return [
            *(self.route(path, handler) for path, handler in posts.items()),
            self.route("/v1/operations/{operation}", self.get_operation, "GET"),
            Route("/download/{token}/{name}", self.download),  # FCP's clients send no key with a download
        ]

    def route(self, path: str, handler: Handler, method: str = "POST") -> Route:
        async def endpoint(request: Request) -> Response:
            given = request.headers.get("x-goog-api-key", "")
            if self._access.api_key and not hmac.compare_digest(given.encode(), self._access.api_key.encode()):
                raise wire.RequestError(401, "The API key is missing or wrong.")
            message = await handler(request)
            return Response(b"" if message is None else message.SerializeToString(), media_type=wire.PROTOBUF)

        return Route(path, endpoint, methods=[method])

    async def request_eligibility_eval_task(self, request: Request) -> Message:
        population = self._population(request)
        message = await wire.read_message(request, fcp.EligibilityEvalTaskRequest)
        population.note_check_in()
        spec = population.eligibility_spec()
        seconds = max(self._pacer.book(), population.seconds_until_worth_returning())
        response = fcp.EligibilityEvalTaskResponse(
            task_assignment_forwarding_info=self.forwarding(request),
            session_id=self._signed(wire.new_token()),
            retry_window_if_accepted=pacing.window(seconds),
            retry_window_if_rejected=pacing.window(seconds),
            forgives_lost_uploads=True,
        )
        if not spec.task_info:
            response.rejection_info.SetInParent()
        elif message.eligibility_eval_task_capabilities.supports_native_eets:
            response.eligibility_eval_task.population_eligibility_spec.inline_resource.data = spec.SerializeToString()
        else:  # the device cannot tell which rounds it has had, so it stays away until this one is over
            response.no_eligibility_eval_configured.SetInParent()
            longest_round = max(task.config.deadline for task in population.tasks) + LONGEST_WAIT_SECONDS
            response.retry_window_if_accepted.CopyFrom(pacing.window(max(seconds, longest_round), longest=math.inf))
        return response

    async def report_eligibility_eval_result(self, request: Request) -> None:
        self._population(request)
        self._session(request)
        await wire.read_message(request, fcp.ReportEligibilityEvalTaskResultRequest)

    async def start_task_assignment(self, request: Request) -> Message:
        population, session = self._population(request), self._session(request)
        message = await wire.read_message(request, fcp.StartTaskAssignmentRequest)
        eligible = None
        if message.HasField("task_eligibility_info"):
            offered = {offer.name for task in population.tasks for offer in task.offers()}
            eligible = offered & {x.task_name for x in message.task_eligibility_info.task_weights if x.weight > 0}
        assignment = functools.partial(
            _assignment, self.forwarding(request), _takes_gzip(message.resource_capabilities)
        )
        give_up = time.monotonic() + LONGEST_WAIT_SECONDS

        def answer() -> Message | None:
            if admission := population.admit_to_one(session, eligible):
                return fcp.StartTaskAssignmentResponse(task_assignment=assignment(admission))
            if time.monotonic() < give_up and population.is_worth_waiting(eligible):
                return None
            return fcp.StartTaskAssignmentResponse(rejection_info={})

        return self.start_operation(answer, fcp.StartTaskAssignmentMetadata)

    async def perform_multiple_task_assignments(self, request: Request) -> Message:
        population, session = self._population(request), self._session(request)
        message = await wire.read_message(request, fcp.PerformMultipleTaskAssignmentsRequest)
        forwarding, takes_gzip = self.forwarding(request), _takes_gzip(message.resource_capabilities)
        admissions = population.admit_to_several(session, set(message.task_names))
        return fcp.PerformMultipleTaskAssignmentsResponse(
            task_assignments=[_assignment(forwarding, takes_gzip, admission) for admission in admissions]
        )

    async def get_operation(self, request: Request) -> Message:
        return self.operations.poll(f"operations/{request.path_params['operation']}")

    async def cancel_operation(self, request: Request) -> None:
        self.operations.cancel(f"operations/{request.path_params['operation']}")

    async def download(self, request: Request) -> Response:
        token, name = request.path_params["token"].encode(), request.path_params["name"]
        for task in self.tasks:
            if task.open and task.open.is_open and hmac.compare_digest(token, task.open.download_token.encode()):
                plan = task.plans[task.open.round.plan.digest]
                if name == "plan.gz" and plan.gzipped:
                    return wire.download([plan.gzipped], "application/octet-stream+gzip")
                if pieces := {"checkpoint": (task.open.round.checkpoint,), "plan": plan.pieces}.get(name):
                    return wire.download(pieces, "application/octet-stream")
        raise wire.round_is_over()

    async def report_task_result(self, request: Request) -> None:
        population, session = self._population(request), self._session(request)
        message = await wire.read_message(request, fcp.ReportTaskResultRequest)
        for task in population.tasks:
            if task.open and task.open.aggregation_id == message.aggregation_id and message.computation_status_code:
                await task.open.report_failure(session, _OUTCOMES.get(message.computation_status_code, _OTHER_FAILURE))

    async def start_aggregation_data_upload(self, request: Request) -> Message:
        await wire.read_message(request, fcp.StartAggregationDataUploadRequest)
        current, place = self._place_in_the_clear(request)
        if place.counted:
            raise wire.RequestError(409, "The device has sent its update already.")
        response = fcp.StartAggregationDataUploadResponse(
            aggregation_protocol_forwarding_info=self.forwarding(request),
            resource={
                "data_upload_forwarding_info": self.forwarding(request),
                "resource_name": f"{current.aggregation_id}/{place.token}",
            },
            client_token=place.token,
        )
        return self.operations.start(lambda: response)

    async def upload(self, request: Request) -> None:
        current, place = self._place_in_the_clear(request)
        await current.upload(place, functools.partial(wire.read_body, request))

    async def submit_aggregation_result(self, request: Request) -> None:
        message = await wire.read_message(request, fcp.SubmitAggregationResultRequest)
        current, place = self.place(request)
        if message.resource_name != f"{current.aggregation_id}/{place.token}":
            raise wire.RequestError(400, "The resource is not the one that the device was given.")
        await current.submit(place)

    async def abort_aggregation(self, request: Request) -> None:
        await wire.read_message(request, fcp.AbortAggregationRequest)
        current, place = self.place(request)
        await current.abort(place, ABORTED_BY_DEVICE)

    def start_operation(
        self, answer: Answer, metadata: Callable[..., Message], *, is_submission: bool = False
    ) -> Message:
        interval = pacing.duration(self.operations.polling_seconds())
        return self.operations.start(answer, metadata(polling_interval=interval), is_submission=is_submission)

    def forwarding(self, request: Request) -> fcp.ForwardingInfo:
        """Every phase stays with this server, at the address by which the device reached it."""
        return fcp.ForwardingInfo(target_uri_prefix=(self._access.proxy or str(request.base_url)).rstrip("/") + "/")

    def place(self, request: Request) -> tuple[OpenRound, Place]:
        for task in self.tasks:
            for current in (task.open, task.last_round):
                if current and current.aggregation_id == request.path_params["aggregation"]:
                    return current, current.place(request.path_params["token"])
        raise wire.round_is_over()

    def _place_in_the_clear(self, request: Request) -> tuple[OpenRound, Place]:
        current, place = self.place(request)
        if isinstance(current, SecureRound):
            raise wire.RequestError(400, "The task uses secure aggregation, and takes no update in the clear.")
        return current, place

    def _population(self, request: Request) -> Population:
        if (population := self.populations.get(request.path_params["population"])) is None:
            raise wire.RequestError(404, "The server has no population of that name.")
        return population

    def _signed(self, token: str) -> str:
        """A session's id vouches for itself, so a device that only asks takes up no memory."""
        return f"{token}.{hmac.digest(self._session_key, token.encode(), 'sha256')[:16].hex()}"

    def _session(self, request: Request) -> str:
        session: str = request.path_params["session"]
        if not hmac.compare_digest(session.encode(), self._signed(session.partition(".")[0]).encode()):
            raise wire.round_is_over()
        return session


def _takes_gzip(capabilities: fcp.ResourceCapabilities) -> bool:
    return fcp.RESOURCE_COMPRESSION_FORMAT_GZIP in capabilities.supported_compression_formats


def _assignment(forwarding: fcp.ForwardingInfo, takes_gzip: bool, admission: Admission) -> fcp.TaskAssignment:
    current = admission.round
    plan = admission.task.plans[current.round.plan.digest]
    folder = f"{forwarding.target_uri_prefix}download/{current.download_token}"
    assignment = fcp.TaskAssignment(
        aggregation_data_forwarding_info=forwarding,
        aggregation_id=current.aggregation_id,
        session_id=admission.place.session,
        authorization_token=admission.place.token,
        task_name=current.task_name,
        init_checkpoint={"uri": f"{folder}/checkpoint"},
        plan={
            "uri": f"{folder}/{'plan.gz' if takes_gzip and plan.gzipped else 'plan'}",
            "client_cache_id": plan.cache_id,
            "max_age": _PLAN_MAX_AGE,
        },
        aggregation_info={},
    )
    if isinstance(current, SecureRound):
        assignment.secure_aggregation_info.minimum_clients_in_server_visible_aggregate = current.least_in_a_sum
    return assignment
