"""Shows where a plan spends its time.

profile = profiling.start("profile.json")
with profiling.scope("round 1"):
    fl_client.run_plan(...)
profiling.finalize(profile)
"""

from fl_client.profiling.registry import activate, deactivate, finalize, start
from fl_client.profiling.scopes import add_metrics, scope, set_state

__all__ = ["activate", "add_metrics", "deactivate", "finalize", "scope", "set_state", "start"]
