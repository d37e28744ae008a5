"""How runs ended, in plain words. A run is one device's turn at a task."""

import collections
from collections.abc import Mapping
from typing import Literal, TypeAlias

from fl_client.reports import tables, words

Kind: TypeAlias = Literal["succeeded", "unfinished", "failed"]
"""Also the class of its colour. A failure needs someone's attention; an unfinished run is part of a fleet's life."""
KINDS: Mapping[Kind, str] = {"succeeded": "Succeeded", "unfinished": "Did not finish", "failed": "Failed"}
NO_END = ""
"""The outcome of a run that has recorded none."""
IDLE = ("REJECTED", "TOO_EARLY")
"""Check-ins at which there was nothing to do."""
_MEANINGS: Mapping[str, tuple[Kind, str]] = {
    "SUCCESS": ("succeeded", "Succeeded"),
    NO_END: ("unfinished", "Killed, or still running"),
    "DROPPED": ("unfinished", "Sent nothing in time"),
    "INTERRUPTED": ("unfinished", "Interrupted"),
    "DECLINED": ("unfinished", "Declined the task"),
    "INSUFFICIENT_DATA": ("unfinished", "Had too little data"),
    "SERVER_ABORTED": ("unfinished", "Called off by the server"),
    "REJECTED": ("unfinished", "Was given no task"),
    "TOO_EARLY": ("unfinished", "Was not due to check in"),
    "INVALID_ARGUMENT": ("failed", "Could not use the plan or a setting"),
    "EXAMPLE_ITERATOR_ERROR": ("failed", "Could not read the examples"),
    "TENSORFLOW_ERROR": ("failed", "Failed while computing"),
    "BAD_UPDATE": ("failed", "Sent an unusable update"),
    "DEVICE_ERROR": ("failed", "Failed on the device"),
    "NODE_ERROR": ("failed", "Failed on the node"),
    "NETWORK_ERROR": ("failed", "Could not reach the server"),
    "SERVER_ERROR": ("failed", "Got an error from the server"),
}


def kind(outcome: str) -> Kind:
    return _MEANINGS[outcome][0] if outcome in _MEANINGS else "failed"


def meaning(outcome: str) -> str:
    """One from a newer release keeps its name."""
    return _MEANINGS[outcome][1] if outcome in _MEANINGS else outcome


def by_kind(counts: Mapping[str, int]) -> collections.Counter[Kind]:
    totals: collections.Counter[Kind] = collections.Counter()
    for outcome, amount in counts.items():
        totals[kind(outcome)] += amount
    return totals


def sentence(counts: Mapping[str, int], where: str = "") -> str:
    """Such as "17 of 20 runs on 9 devices succeeded (85%); 3 failed.", if `where` is " on 9 devices"."""
    totals = by_kind(counts)
    total, good = totals.total(), totals["succeeded"]
    if total == 1:
        return f"The only run{where} {KINDS[next(iter(+totals))].lower()}."
    if good == total:
        return f"All {total:,} runs{where} succeeded."
    first = f"{good:,} of {total:,} runs{where} succeeded ({words.percent(good / total)})"
    rest = [f"{totals[each]:,} {name.lower()}" for each, name in KINDS.items() if each != "succeeded" and totals[each]]
    return f"{first if good else f'None of {total:,} runs{where} succeeded'}; {words.listed(rest)}."


def table(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    rows = [
        (meaning(outcome), amount, tables.Amount(words.percent(amount / total)), outcome)
        for outcome, amount in collections.Counter(counts).most_common()
        if amount
    ]
    return tables.table("How the runs ended", ["Outcome", "Runs", "Share", "Name in logs"], rows)
