"""What an operator sees: the status page, the health route and Prometheus metrics."""

import hmac
from collections.abc import Iterator

import attrs
import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from fl_client.server import report
from fl_client.server.results import RoundResult
from fl_client.server.rounds import SUCCESS
from fl_client.serving import status_page
from fl_client.serving.protocol import Service

_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}


@attrs.frozen
class Status:
    _service: Service
    _key: str = attrs.field(repr=False)

    def routes(self) -> list[Route]:
        return [Route("/", self.page), Route("/metrics", self.metrics), Route("/healthz", self.health)]

    async def health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def page(self, request: Request) -> Response:
        if refusal := self._refusal(request):
            return refusal
        return HTMLResponse(status_page.render(self._service, request.query_params), headers=_PRIVATE)

    async def metrics(self, request: Request) -> Response:
        content = self._refusal(request) or Response(prometheus_client.generate_latest(self), headers=_PRIVATE)
        content.headers.setdefault("Content-Type", prometheus_client.CONTENT_TYPE_LATEST)
        return content

    def _refusal(self, request: Request) -> Response | None:
        given = request.query_params.get("key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not self._key or hmac.compare_digest(given.encode(), self._key.encode()):
            return None
        message = "This needs the status key, as ?key=KEY or as a bearer token. The server printed it when it started."
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})

    def collect(self) -> Iterator[Metric]:
        """As a collector of Prometheus."""
        service, by_task = self._service, ["population", "task"]
        check_ins = CounterMetricFamily("fl_check_ins", "Check-ins since the server started", labels=["population"])
        last = GaugeMetricFamily("fl_last_check_in_timestamp_seconds", "The last check-in", labels=["population"])
        for population in service.populations.values():
            check_ins.add_metric([population.name], population.check_ins)
            last.add_metric([population.name], population.last_check_in or 0)
        rounds = CounterMetricFamily("fl_rounds", "Finished rounds", labels=by_task)
        outcomes = CounterMetricFamily("fl_outcomes", "Devices' turns, by outcome", labels=[*by_task, "outcome"])
        updates = GaugeMetricFamily("fl_round_updates", "Updates in the open round", labels=by_task)
        scores = GaugeMetricFamily("fl_model_metric", "The plan's latest metrics", labels=[*by_task, "source", "name"])
        epsilon = GaugeMetricFamily("fl_epsilon", "The privacy budget that the model has spent", labels=by_task)
        for task in service.tasks:
            labels, finished = [task.config.population, task.name], task.coordinator.journal.rounds
            rounds.add_metric(labels, len(finished))
            updates.add_metric(labels, task.open.round.outcomes[SUCCESS] if task.open else 0)
            if finished and finished[-1].epsilon is not None:
                epsilon.add_metric(labels, finished[-1].epsilon)
            for outcome, count in report.total_outcomes(finished).items():
                outcomes.add_metric([*labels, outcome], count)
            for (source, name), value in _latest_metrics(finished).items():
                scores.add_metric([*labels, source, name], value)
        waiting = GaugeMetricFamily("fl_waiting_devices", "Devices that poll", service.operations.count_pending())
        yield from (check_ins, last, rounds, outcomes, updates, scores, epsilon, waiting)


def _latest_metrics(rounds: list[RoundResult]) -> dict[tuple[str, str], float]:
    return {
        (source, name): value
        for result in rounds
        for source, metrics in (("training", result.metrics), ("evaluation", result.evaluation))
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }
