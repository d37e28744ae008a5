"""The status page. Like the server, it knows only counts of devices, and nothing of a single one."""

import time
import urllib.parse
from collections.abc import Mapping

from fl_client.reports import pages, words
from fl_client.server import report
from fl_client.server.rounds import SUCCESS
from fl_client.serving.population import Population
from fl_client.serving.protocol import Service
from fl_client.serving.task import ServedTask

_REFRESH_SECONDS = 2
_NO_NAMES = (
    "The server keeps no record of single devices. To see which ones fail and when each was last seen, "
    "collect their state directories and run fl-client fleet."
)


def render(service: Service, parameters: Mapping[str, str]) -> bytes:
    """With `refresh=off` the page stands still, and has the long tables."""
    key = {"key": parameters["key"]} if "key" in parameters else {}
    live, still = (f"?{urllib.parse.urlencode(key | more)}" for more in ({}, {"refresh": "off"}))
    is_live = parameters.get("refresh") != "off"
    sections = {pages.SUMMARY: _summary(service).as_html() + pages.note(_NO_NAMES)}
    for task in service.tasks:
        plan, rounds = task.coordinator.plan, task.coordinator.journal.rounds
        if rounds:
            parts = report.sections(rounds, plan.query, is_secure=plan.is_secure, rest_at=still if is_live else "")
            sections[f"{task.name} so far"] = parts.pop(pages.SUMMARY)
            sections |= {f"{task.name}: {title.lower()}": content for title, content in parts.items()}
    if is_live:
        controls = f"It refreshes every {_REFRESH_SECONDS} seconds. {pages.link('Pause', still)}"
        return pages.page("fl-client server", sections, _REFRESH_SECONDS, controls)
    return pages.page("fl-client server", sections, controls=f"It is paused. {pages.link('Resume', live)}")


def _summary(service: Service) -> pages.Summary:
    tasks, warnings = service.tasks, []
    facts = [*map(_progress, tasks), *map(_check_ins, service.populations.values())]
    if len(tasks) > 1:
        facts.insert(0, f"Of {len(tasks):,} tasks, the server is running {sum(not x.is_finished for x in tasks):,}.")
    for task in tasks:
        if (rounds := task.coordinator.journal.rounds) and not rounds[-1].applied:
            warnings.append(f"Round {rounds[-1].round} of {task.name} failed. {rounds[-1].message}")
    return pages.Summary(facts, warnings)


def _progress(task: ServedTask) -> str:
    config, current, last = task.config, task.open, task.coordinator.last_round
    if task.is_finished:
        return f"{task.name} has finished, after {words.count(len(task.coordinator.journal.rounds), 'round')}."
    if current is None:
        return f"{task.name} is between rounds, with {len(task.coordinator.journal.rounds):,} of {last:,} done."
    which = f"{'the evaluation of ' if current.round.is_evaluation else ''}round {current.round.number:,} of {last:,}"
    if current.started is None:
        return f"{task.name} is waiting for devices to start {which}."
    updates, left = current.round.outcomes[SUCCESS], max(round(config.deadline - current.seconds), 0)
    return (
        f"{task.name} is in {which}, with {updates:,} of {words.count(config.clients_per_round, 'update')} in, "
        f"{words.count(current.taken - updates, 'device')} at work and {words.duration(left)} until the deadline."
    )


def _check_ins(population: Population) -> str:
    if (last := population.last_check_in) is None:
        return f"No device of {population.name} has checked in since the server started."
    ago = f"{words.duration(seconds)} ago" if (seconds := int(time.time() - last)) > 0 else "just now"
    return (
        f"{population.name} has had {words.count(population.check_ins, 'check-in')} since the server started, "
        f"the last {ago} ({words.date(last)})."
    )
