"""The protocol's calls, in the order in which a round makes them. Each raises `CallError` if it fails."""

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

import attrs

from fl_client.checkin.service import Service, parse, segment
from fl_client.checkin.transport import addresses
from fl_client.checkin.transport.codes import PERMANENT
from fl_client.checkin.transport.link import Link
from fl_client.checkin.transport.loop import best_effort
from fl_client.common.errors import CallError, InvalidReplyError, RejectedError
from fl_client.common.version import VERSION
from fl_client.proto import checkin_pb2 as fcp
from fl_client.proto.checkin_pb2 import Code
from fl_client.proto.plan_pb2 import TaskEligibilityInfo
from fl_client.proto.secure_aggregations_pb2 import StartSecureAggregationRequest, StartSecureAggregationResponse
from fl_client.result import Outcome

NO_TASK = "The server has no task for this device now."
_REPORT_SECONDS = 10
"""Time for one retry."""
_REPORTED_CODES = {Outcome.SUCCESS: Code.OK, Outcome.DECLINED: Code.UNIMPLEMENTED, Outcome.INTERRUPTED: Code.CANCELLED}
_CLIENT: dict[str, Any] = {
    "client_version": {"version_code": f"fl-client/{VERSION}"},
    "resource_capabilities": {"supported_compression_formats": [fcp.RESOURCE_COMPRESSION_FORMAT_GZIP]},
}
_Result = TypeVar("_Result")


def reported_code(outcome: Outcome) -> Code:
    """What the server is told. Most failures are INTERNAL, since their kind could tell something about the examples."""
    return _REPORTED_CODES.get(outcome, Code.INTERNAL)


async def start_session(link: Link, endpoints: Sequence[str], api_key: str, population: str) -> "Session":
    """Requests the eligibility eval task from each endpoint until one answers. Only if none does is there a retry."""
    capabilities = {"supports_multiple_task_assignment": True, "supports_native_eets": True}
    request = fcp.EligibilityEvalTaskRequest(**_CLIENT, eligibility_eval_task_capabilities=capabilities)
    path = f"/v1/eligibilityevaltasks/{segment(population)}:request"
    failures: dict[str, CallError] = {}

    async def try_each() -> Session:
        for url in [url for url in endpoints if url not in failures or failures[url].code == Code.UNAVAILABLE]:
            link.allow_loopback = addresses.is_loopback(url)
            entry, subject = Service(link, url, api_key), f"The reply from {addresses.origin(url)}"
            try:
                content = await entry.post("eligibility", path, request, retry=False)
                if (response := parse(fcp.EligibilityEvalTaskResponse, content, subject)).WhichOneof("result"):
                    return Session(entry, population, response)
                raise InvalidReplyError(f"{subject} has no result that this client knows.")
            except CallError as error:
                failures[url] = error
        mildest = min(failures.values(), key=lambda error: (error.code != Code.UNAVAILABLE, error.code in PERMANENT))
        raise type(mildest)(" ".join(map(str, failures.values())), mildest.code)

    return await link.retrying(try_each)


@attrs.define
class Session:
    """The calls after the first. A report holds a status code and a duration, and no text from the device."""

    entry: Service
    population: str
    response: fcp.EligibilityEvalTaskResponse
    owes_eligibility_report: bool = False

    @property
    def _assignments(self) -> Service:
        return self.entry.forwarded(self.response.task_assignment_forwarding_info)

    def aggregation_service(self, assignment: fcp.TaskAssignment) -> Service:
        return self._assignments.forwarded(assignment.aggregation_data_forwarding_info)

    def _path(self, collection: str, session: str, action: str) -> str:
        return f"/v1/populations/{segment(self.population)}/{collection}/{segment(session)}:{action}"

    async def report_eligibility_eval_result(self, outcome: Outcome = Outcome.SUCCESS) -> None:
        """Sends the report, if it is still owed."""
        if self.owes_eligibility_report:
            self.owes_eligibility_report = False
            path = self._path("eligibilityevaltasks", self.response.session_id, "reportresult")
            report = fcp.ReportEligibilityEvalTaskResultRequest(status_code=reported_code(outcome))
            await self.entry.post("eligibility_report", path, report)

    async def perform_multiple_task_assignments(self, names: Sequence[str]) -> Sequence[fcp.TaskAssignment]:
        """Returns at least one assignment, or raises `RejectedError`."""
        path = self._path("taskassignments", self.response.session_id, "performmultiple")
        request = fcp.PerformMultipleTaskAssignmentsRequest(**_CLIENT, task_names=names)
        call = self._assignments.post("multiple_assignment", path, request)
        content = await _with_report(call, self.report_eligibility_eval_result())
        response = parse(fcp.PerformMultipleTaskAssignmentsResponse, content, "The assignments")
        if not response.task_assignments:
            raise RejectedError(NO_TASK)
        return response.task_assignments

    async def start_task_assignment(self, eligibility: TaskEligibilityInfo | None) -> fcp.TaskAssignment:
        """Returns the assignment, or raises `RejectedError`."""
        path = self._path("taskassignments", self.response.session_id, "start")
        request = fcp.StartTaskAssignmentRequest(**_CLIENT, task_eligibility_info=eligibility)
        call = self._assignments.operate("assignment", path, request, fcp.StartTaskAssignmentResponse, cancellable=True)
        response = await _with_report(call, self.report_eligibility_eval_result())
        if response.HasField("rejection_info"):
            raise RejectedError(NO_TASK)
        if not response.HasField("task_assignment"):
            raise InvalidReplyError("The assignment has no result that this client knows. Upgrade fl-client.")
        return response.task_assignment

    async def report_task_result(self, task: fcp.TaskAssignment, outcome: Outcome, seconds: float) -> None:
        report = fcp.ReportTaskResultRequest(aggregation_id=task.aggregation_id, task_name=task.task_name)
        report.computation_status_code = reported_code(outcome)
        report.client_stats.computation_execution_duration.FromNanoseconds(round(seconds * 1e9))
        path = self._path("taskassignments", task.session_id, "reportresult")
        await self._assignments.post("task_report", path, report)

    async def report_completed(self, task: fcp.TaskAssignment, gzipped_update: bytes, seconds: float) -> None:
        """Uploads and submits the update, for simple aggregation. It returns only if the server has taken it."""
        await _with_report(self._upload(task, gzipped_update), self.report_task_result(task, Outcome.SUCCESS, seconds))

    async def _upload(self, task: fcp.TaskAssignment, gzipped_update: bytes) -> None:
        clients, service = f"/v1/aggregations/{segment(task.aggregation_id)}/clients", self.aggregation_service(task)
        path = f"{clients}/{segment(task.authorization_token)}:startdataupload"
        request = fcp.StartAggregationDataUploadRequest()
        response = await service.operate("upload_start", path, request, fcp.StartAggregationDataUploadResponse)
        aggregation, resource = service.forwarded(response.aggregation_protocol_forwarding_info), response.resource
        client = f"{clients}/{segment(response.client_token or task.authorization_token)}"
        try:
            await service.upload(resource, gzipped_update, is_gzipped=True)
        except (CallError, asyncio.CancelledError) as error:
            if (code := error.code if isinstance(error, CallError) else Code.CANCELLED) != Code.ABORTED:
                abort = fcp.AbortAggregationRequest(status={"code": code, "message": "The upload did not complete."})
                await best_effort(aggregation.post("abort", f"{client}:abort", abort))
            raise
        submission = fcp.SubmitAggregationResultRequest(resource_name=resource.resource_name)
        await aggregation.submitting().post("submit", f"{client}:submit", submission)

    async def start_secure_aggregation(
        self, task: fcp.TaskAssignment, seconds: float
    ) -> StartSecureAggregationResponse:
        """Reports the computation, and asks for a place in a cohort. `secure_upload` has the steps that follow."""
        path = (
            f"/v1/secureaggregations/{segment(task.aggregation_id)}/clients/{segment(task.authorization_token)}:start"
        )
        request, service = StartSecureAggregationRequest(), self.aggregation_service(task)
        call = service.operate("upload_start", path, request, StartSecureAggregationResponse)
        return await _with_report(call, self.report_task_result(task, Outcome.SUCCESS, seconds))


async def _with_report(call: Coroutine[Any, Any, _Result], report: Coroutine[Any, Any, None]) -> _Result:
    """Makes both calls at once. The report may fail, and once the call has ended it is not long waited for."""
    reporting = asyncio.create_task(report)
    try:
        result = await call
    except BaseException:
        await best_effort(reporting)
        raise
    with contextlib.suppress(asyncio.CancelledError):  # too late to undo the call
        await best_effort(reporting, _REPORT_SECONDS)
    return result
