"""Erase this device's record of its runs, and its cache.

What keeps the device from contributing too often is kept, and listed.

examples:
  fl-client forget
  fl-client forget --state-dir state --json
"""

import argparse

from fl_client.checkin import cache, schedule
from fl_client.cli import console, options
from fl_client.common.publishing import writing
from fl_client.consent.ledger import Contributions, Ledger, LedgerError
from fl_client.opstats.store import OpStatsStore

_WHAT_AND_WHY = {
    "last_contributions": (
        "tasks' names, each with its population and last contribution, for 30 days",
        "servers' policies count from them, and allow one contribution a round",
    ),
    "recent_contributions": ("times of contributions in the last 24 hours", "max_contributions_per_day counts them"),
    "limited_runs": ("training runs, by hash, with the rounds contributed to", "their limits hold for good"),
    "answered_queries": ("queries, by hash, with the time of the last answer", "no row may count twice"),
    "retry_windows": ("retry windows, with their servers' URLs", "they say when the device may come back"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    state_dir, store = arguments.state_dir, OpStatsStore(arguments.state_dir)
    erased = {"runs": store.forget()}
    with writing(state_dir):
        erased["cache_files"] = cache.erase(state_dir)
    contributions = _contributions(Ledger(state_dir))
    kept = {
        "last_contributions": len(store.read().pruned_contributions),
        "recent_contributions": len(contributions.times),
        "limited_runs": len(contributions.rounds),
        "answered_queries": len(contributions.answers),
        "retry_windows": schedule.count_windows(state_dir),
    }
    if arguments.json:
        reasons = {name: {"count": count, "why": _WHAT_AND_WHY[name][1]} for name, count in kept.items()}
        console.print_json({"erased": erased, "kept": reasons})
        return 0
    print(console.printable(f"Erased from {state_dir}:"))
    console.print_table([(erased["runs"], "runs"), (erased["cache_files"], "cached files")], indent=2)
    if any(kept.values()):
        print("Kept, so that the device is not eligible any sooner:")
        console.print_table([(n, ": ".join(_WHAT_AND_WHY[name])) for name, n in kept.items() if n], indent=2)
    return 0


def _contributions(ledger: Ledger) -> Contributions:
    try:
        return ledger.read() if ledger.path.exists() else Contributions()
    except LedgerError as error:
        console.note(f"{error} It is kept as it is.")
        return Contributions()
