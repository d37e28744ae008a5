"""The protocol's calls, in the order in which a round makes them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

import attrs

from fl_client.checkin.service import Service, parse, segment
from fl_client.checkin.transport import addresses
from fl_client.checkin.transport.codes import PERMANENT, Code
from fl_client.checkin.transport.link import Link
from fl_client.checkin.transport.loop import farewell
from fl_client.common.errors import CallError, InvalidReplyError, NetworkError, RejectedError, ServerAbortedError
from fl_client.common.version import VERSION
from fl_client.proto import checkin_pb2 as wire
from fl_client.proto.plan_pb2 import TaskEligibilityInfo

GZIP = 1
_REPORT_SECONDS = 10
"""Time for one retry."""
NO_TASK = "The server has no task for this device now."
_Result = TypeVar("_Result")
_ABOUT_US: dict[str, Any] = {"version": {"text": f"fl-client/{VERSION}"}, "compressions": {"understood": [GZIP]}}


async def greet(link: Link, endpoints: Sequence[str], api_key: str, population: str) -> "Session":
    """The session belongs to the first endpoint that answers. Only when none has is there a wait and a retry."""
    greeting = wire.Greeting(**_ABOUT_US, abilities={"multiple_assignment": True, "policies": True})
    path = f"/v1/eligibilityevaltasks/{segment(population)}:request"
    failures: dict[str, CallError] = {}

    async def try_each() -> Session:
        for url in [url for url in endpoints if url not in failures or failures[url].code == Code.UNAVAILABLE]:
            link.allow_loopback = addresses.is_loopback(url)
            entry = Service(link, url, api_key)
            try:
                content = await entry.post("eligibility", path, greeting, retry=False)
                reply = parse(wire.GreetingReply, content, f"The reply from {addresses.origin(url)}")
                if reply.WhichOneof("answer"):
                    return Session(entry, population, reply)
                raise InvalidReplyError(f"The reply from {addresses.origin(url)} has no answer that this client knows.")
            except CallError as error:
                failures[url] = error
        hopeful = min(failures.values(), key=lambda error: (error.code != Code.UNAVAILABLE, error.code in PERMANENT))
        raise type(hopeful)(" ".join(map(str, failures.values())), hopeful.code)

    return await link.retrying(try_each)


@attrs.define
class Session:
    entry: Service
    population: str
    reply: wire.GreetingReply
    owes_eligibility_report: bool = False

    @property
    def _assignments(self) -> Service:
        return self.entry.forwarded(self.reply.assignment_service)

    def _path(self, collection: str, session: str, action: str) -> str:
        return f"/v1/populations/{segment(self.population)}/{collection}/{segment(session)}:{action}"

    async def report_eligibility(self, code: Code = Code.OK) -> None:
        if self.owes_eligibility_report:
            self.owes_eligibility_report = False
            path = self._path("eligibilityevaltasks", self.reply.session, "reportresult")
            await self.entry.post("eligibility_report", path, wire.EligibilityReport(code=code))

    async def assign_several(self, tasks: Sequence[str]) -> Sequence[wire.Assignment]:
        path = self._path("taskassignments", self.reply.session, "performmultiple")
        request = wire.MultipleAssignmentRequest(**_ABOUT_US, tasks=tasks)
        content = await _beside(self._assignments.post("multiple_assignment", path, request), self.report_eligibility())
        if not (assignments := parse(wire.MultipleAssignmentReply, content, "The assignments").assignments):
            raise RejectedError(NO_TASK)
        return assignments

    async def assign(self, eligibility: TaskEligibilityInfo | None) -> wire.Assignment:
        operation = self._assignments.operate(
            "assignment",
            self._path("taskassignments", self.reply.session, "start"),
            wire.AssignmentRequest(**_ABOUT_US, eligibility=eligibility),
            reply_name="StartTaskAssignmentResponse",
            cancellable=True,
        )
        reply = parse(wire.AssignmentReply, await _beside(operation, self.report_eligibility()), "The assignment")
        if reply.HasField("rejection"):
            raise RejectedError(NO_TASK)
        if not reply.HasField("assignment"):
            raise InvalidReplyError("The assignment has no answer that this client knows. Upgrade fl-client.")
        return reply.assignment

    def aggregation_of(self, assignment: wire.Assignment) -> Service:
        return self._assignments.forwarded(assignment.aggregation_service)

    async def report(self, assignment: wire.Assignment, code: Code, seconds: float) -> None:
        """It holds a code and a duration, and no text from the device."""
        report = wire.TaskReport(code=code, aggregation_id=assignment.aggregation_id, task=assignment.task)
        report.timing.computation.FromNanoseconds(round(seconds * 1e9))
        path = self._path("taskassignments", assignment.session, "reportresult")
        await self._assignments.post("task_report", path, report)

    async def contribute(self, assignment: wire.Assignment, gzipped_update: bytes, seconds: float) -> None:
        await _beside(self._upload(assignment, gzipped_update), self.report(assignment, Code.OK, seconds))

    async def _upload(self, assignment: wire.Assignment, gzipped_update: bytes) -> None:
        clients, first = (
            f"/v1/aggregations/{segment(assignment.aggregation_id)}/clients",
            self.aggregation_of(assignment),
        )
        content = await first.operate(
            "upload_start",
            f"{clients}/{segment(assignment.token)}:startdataupload",
            wire.Nothing(),
            reply_name="StartAggregationDataUploadResponse",
            cancellable=False,
        )
        permit = parse(wire.UploadPermit, content, "The permit to upload")
        aggregation, us = first.forwarded(permit.aggregation_service), segment(permit.token or assignment.token)
        try:
            await first.forwarded(permit.destination.service).upload(permit.destination.name, gzipped_update)
        except (CallError, asyncio.CancelledError) as error:
            if (code := error.code if isinstance(error, CallError) else Code.CANCELLED) != Code.ABORTED:
                withdrawal = wire.Withdrawal(status={"code": code, "message": "The upload did not complete."})
                await farewell(lambda: aggregation.post("abort", f"{clients}/{us}:abort", withdrawal))
            raise
        await _submit(aggregation, f"{clients}/{us}:submit", wire.Submission(upload_name=permit.destination.name))


async def _submit(service: Service, path: str, submission: wire.Submission) -> None:
    """If a reply was lost, the server may abort the retry because it has the update. That must stay on record."""
    lost: list[NetworkError] = []

    async def attempt() -> None:
        try:
            await service.post("submit", path, submission, retry=False)
        except NetworkError as error:
            lost.append(error)
            raise
        except ServerAbortedError:
            if lost:
                raise NetworkError(f"{lost[0]} The update may have arrived.", Code.UNKNOWN) from None
            raise

    await service.link.retrying(attempt)


async def _beside(call: Awaitable[_Result], report: Awaitable[None]) -> _Result:
    """The report goes out at the same time. It may fail, and once the call has ended it is not long waited for."""

    async def quietly() -> None:
        with contextlib.suppress(CallError):
            await report

    reporting = asyncio.create_task(quietly())
    try:
        result = await call
    except BaseException:
        await farewell(lambda: reporting)
        raise
    with contextlib.suppress(asyncio.CancelledError):  # too late to undo the call
        await farewell(lambda: reporting, _REPORT_SECONDS)
    return result
