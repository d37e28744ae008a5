"""One task: get it, download it, run it, and send the update or say that there is none."""

import asyncio
import contextlib
import gzip
from collections.abc import Callable, Container, Iterator

import attrs
from google.protobuf.unknown_fields import UnknownFieldSet

from fl_client.checkin import resources
from fl_client.checkin.context import PlanAndCheckpoint, RoundContext
from fl_client.checkin.eligibility import EligibilityEval
from fl_client.checkin.protocol import Session
from fl_client.checkin.results import TaskResult
from fl_client.checkin.schedule import Window
from fl_client.checkin.slices import ServerSlices
from fl_client.common import errors, extras, progress
from fl_client.consent.cohorts import CohortTerms
from fl_client.consent.review import Review
from fl_client.plan import routers
from fl_client.plan.loading import Plan
from fl_client.proto.checkin_pb2 import TaskAssignment
from fl_client.result import Outcome, RunResult, outcome_of

_COMPRESSION_LEVEL = 1
"""Weights hardly shrink, and harder work only costs battery."""


@attrs.define
class Task:
    context: RoundContext
    session: Session
    eligibility: EligibilityEval
    assignment: TaskAssignment | None = None
    """One of a multiple assignment. Without it, the task starts by asking for a single one."""
    _computation: RunResult | None = None
    _model: PlanAndCheckpoint | None = None
    """Once it has run to its end, if the checkpoint is the whole model."""
    _window: Window = Window.IF_ACCEPTED

    def run(self, done: Container[str]) -> TaskResult:
        """Carries the task out, unless its name is in `done`: one decision on eligibility allows one contribution."""
        try:
            assignment, payloads, review = self._check_in(done)
            self.context.journal.logger.update(separation_index=payloads.plan.separation_index)
            with self._reporting_failure():
                run = self._compute(assignment, payloads, review)
                upload = self._prepare_upload(assignment, review, run) if run.outcome is Outcome.SUCCESS else None
            outcome, message = run.outcome, run.message
            if upload:
                self._report_completed(upload, is_secure=routers.is_secure(payloads.plan))
            else:
                self._report_not_completed(outcome)
        except errors.FlClientError as error:
            outcome, message = outcome_of(error), str(error)
        if self.assignment is None:
            return TaskResult(name="", outcome=outcome, message=message)
        self.context.windows.after_tasks.add(self._window)
        name = self.assignment.task_name
        is_kept = self._keep_model(name)  # last, so that neither its time nor its room on the disk can cost the upload
        return TaskResult(name=name, outcome=outcome, message=message, run=self._computation, model_kept=is_kept)

    def _keep_model(self, name: str) -> bool:
        keeper, model, run = self.context.keeper, self._model, self._computation
        if not (keeper and run and model and model.checkpoint and keeper.wants(name, model.plan, run)):
            return False
        return keeper.keep(model.plan, model.checkpoint.content, self.context.stop)

    def _check_in(self, done: Container[str]) -> tuple[TaskAssignment, PlanAndCheckpoint, Review]:
        context, eligibility, is_single = self.context, self.eligibility, self.assignment is None
        try:
            with context.journal.phase("CHECKIN"):
                if self.assignment is None:
                    info = eligibility.task_eligibility_info
                    self.assignment = context.wait_for(self.session.start_task_assignment(info))
                    context.windows.after_checkin = None  # a multiple assignment that failed no longer counts
                name = self.assignment.task_name
                context.journal.label(task=name, round=self.assignment.aggregation_id)
                context.windows.hold(Window.IF_ACCEPTED)
                _check_aggregation_type(self.assignment)
                is_asked_for = eligibility.allows(name) if is_single else name in eligibility.multiple_assignment_tasks
                if name in done or not is_asked_for:
                    raise errors.DeclinedError(f"The device did not ask for the task {name!r}, or has just done it.")
                self.session.aggregation_service(self.assignment)  # a URL that would be refused is not worth the work
                if not (payloads := context.wait_for(resources.fetch_payloads(context, self.assignment))):
                    raise errors.InvalidArgumentError("The server's plan is empty. Tell its operator.")
                _check_plan(self.assignment, payloads.plan)
                review = context.review(payloads.plan, eligibility.participation_limits(name))
                review.check_plan()
                _cohort_terms(self.assignment, review).check_promise()
        except (errors.CallError, errors.RejectedError) as error:
            self._window = Window.IF_REJECTED
            if is_single:
                context.windows.checkin_failed(error)
            raise
        except errors.FlClientError as error:
            self._report_not_completed(outcome_of(error))
            raise
        return self.assignment, payloads, review

    def _compute(self, assignment: TaskAssignment, payloads: PlanAndCheckpoint, review: Review) -> RunResult:
        progress.step("Running the task %s", assignment.task_name)
        slices = ServerSlices(self.context, assignment.federated_select_uri_info)
        with contextlib.closing(slices), review.counting(self.context.examples) as examples:
            self._computation = self.context.compute(payloads, examples, slices)
        if slices.refusal:
            raise slices.refusal
        if self._computation.outcome is Outcome.SUCCESS and not slices.were_asked_for:
            self._model = payloads
        return self._computation

    def _prepare_upload(self, assignment: TaskAssignment, review: Review, run: RunResult) -> Callable[[], None]:
        """Returns what sends the update, once the device's policy has released it."""
        context, plan = self.context, review.plan
        if routers.is_secure(plan):
            from fl_client.checkin.secure_upload import upload_securely

            checkpoint = run.update_bytes if routers.has_clear_output(plan) else None
            terms = _cohort_terms(assignment, review)

            def upload() -> None:
                upload_securely(context, self.session, assignment, run, checkpoint, terms)
        else:
            update = context.wait_for(asyncio.to_thread(gzip.compress, run.update_bytes or b"", _COMPRESSION_LEVEL))

            def upload() -> None:
                context.wait_for(self.session.report_completed(assignment, update, run.seconds))

        context.wait_for(context.pause.clearance())  # once it is released, it counts against the device's limits
        context.journal.logger.update(sent=review.release(run))
        return upload

    def _report_completed(self, upload: Callable[[], None], *, is_secure: bool) -> None:
        with self.context.journal.phase("RESULT_UPLOAD", must_be_recorded=True):
            try:
                upload()
            except errors.CancelledError:
                raise
            except errors.FlClientError as error:
                is_lost = is_secure or isinstance(error, errors.ServerAbortedError | errors.NetworkError)
                is_forgiven = is_lost and self.session.response.forgives_lost_uploads
                self._window = Window.IF_REJECTED if is_forgiven else Window.PERMANENT_ERROR
                raise

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except errors.FlClientError as error:
            self._report_not_completed(outcome_of(error))
            raise

    def _report_not_completed(self, outcome: Outcome) -> None:
        if self.assignment is not None:
            with contextlib.suppress(errors.FlClientError), self.context.journal.phase("FAILURE_UPLOAD"):
                seconds = self._computation.seconds if self._computation else 0
                self.context.send_report(self.session.report_task_result(self.assignment, outcome, seconds))


def _check_aggregation_type(assignment: TaskAssignment) -> None:
    """Declines all but simple and secure aggregation. Older servers name no type, and newer ones may have more."""
    kind = assignment.WhichOneof("aggregation_type")
    if kind not in ("aggregation_info", "secure_aggregation_info") and (kind or len(UnknownFieldSet(assignment))):
        what = kind.removesuffix("_info").replace("_", " ") if kind else "an unknown kind of aggregation"
        raise errors.DeclinedError(
            f"Task {assignment.task_name!r} asks for {what}, which fl-client does not implement. "
            "Nothing is uploaded. Give this device tasks without it."
        )


def _cohort_terms(assignment: TaskAssignment, review: Review) -> CohortTerms:
    promised = assignment.secure_aggregation_info.minimum_clients_in_server_visible_aggregate
    return CohortTerms(max(promised, review.plan.phase.minimum_number_of_participants), review.policy)


def _check_plan(assignment: TaskAssignment, plan: Plan) -> None:
    """The plan and the assignment must agree on secure aggregation. If the server names no type, the plan decides."""
    kind = assignment.WhichOneof("aggregation_type")
    securely = kind == "secure_aggregation_info" if kind else routers.is_secure(plan)
    routers.check_for_upload(plan, securely=securely)
    if securely:
        extras.require("cryptography", extra="checkin", purpose="Secure aggregation")
