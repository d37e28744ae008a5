"""A device that makes the protocol's calls one by one, so that a test can leave out, repeat or spoil any of them."""

import functools
import gzip
import time
import urllib.parse

import httpx

from fl_client import run_plan
from fl_client.proto import checkin_pb2 as fcp
from tests.support.paths import DIGITS, files_of


@functools.cache
def digits_update():
    return run_plan(**files_of(DIGITS)).update_bytes


@functools.cache
def http():
    return httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


class RawDevice:
    def __init__(self, url, population="app/pop", key="", native=True):
        self.url, self.headers = url, {"x-goog-api-key": key}
        self.population, self.native = urllib.parse.quote(population, safe=""), native

    def post(self, path, content=b""):
        body = gzip.compress(content if isinstance(content, bytes) else content.SerializeToString())
        return http().post(self.url + path, content=body, headers=self.headers | {"Content-Encoding": "gzip"})

    def call(self, path, message, kind):
        return kind.FromString(self.post(f"{path}?%24alt=proto", message).raise_for_status().content)

    def finish(self, operation, kind):
        while not operation.done:
            time.sleep(0.02)
            reply = http().get(f"{self.url}/v1/{operation.name}", headers=self.headers)
            operation = fcp.Operation.FromString(reply.raise_for_status().content)
        assert operation.response.type_url.endswith(f"/google.internal.federatedcompute.v1.{kind.DESCRIPTOR.name}")
        return kind.FromString(operation.response.value)

    def check_in(self):
        request = fcp.EligibilityEvalTaskRequest(
            eligibility_eval_task_capabilities={"supports_native_eets": self.native}
        )
        path = f"/v1/eligibilityevaltasks/{self.population}:request"
        self.greeting = self.call(path, request, fcp.EligibilityEvalTaskResponse)
        self.session = f"/v1/populations/{self.population}/taskassignments/{self.greeting.session_id}"
        spec = self.greeting.eligibility_eval_task.population_eligibility_spec.inline_resource.data
        self.spec = fcp.PopulationEligibilitySpec.FromString(spec)
        return self

    def ask(self):
        """The operation, as one that is eligible for everything."""
        weights = [{"task_name": task.task_name, "weight": 1} for task in self.spec.task_info]
        request = fcp.StartTaskAssignmentRequest(
            task_eligibility_info={"task_weights": weights} if self.native else None
        )
        return self.call(f"{self.session}:start", request, fcp.Operation)

    def take(self, operation):
        response = self.finish(operation, fcp.StartTaskAssignmentResponse)
        self.task = response.task_assignment if response.HasField("task_assignment") else None
        if self.task:
            self.client = f"/v1/aggregations/{self.task.aggregation_id}/clients/{self.task.authorization_token}"
        return self

    def join(self):
        return self.take(self.check_in().ask())

    def start_upload(self):
        operation = self.call(f"{self.client}:startdataupload", b"", fcp.Operation)
        self.resource = self.finish(operation, fcp.StartAggregationDataUploadResponse).resource.resource_name
        self.upload_path = f"/upload/v1/media/{self.resource}?upload_protocol=raw"
        return self

    def upload(self, update=None):
        return self.post(self.upload_path, digits_update() if update is None else update)

    def submit(self):
        return self.post(f"{self.client}:submit", fcp.SubmitAggregationResultRequest(resource_name=self.resource))

    def contribute(self, update=None):
        self.start_upload().upload(update).raise_for_status()
        return self.submit()

    def report(self, code):
        report = fcp.ReportTaskResultRequest(aggregation_id=self.task.aggregation_id, computation_status_code=code)
        return self.post(f"{self.session}:reportresult", report)
