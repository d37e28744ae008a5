"""What build-plan's plans call the parts of an update. The builder and the server both go by these names."""

DELTA_PREFIX = "delta/"
METRICS_PREFIX = "metrics/"
TOTALS_PREFIX = "totals/"
LOSS = METRICS_PREFIX + "loss"
WEIGHT = "weight"

SECURE_PREFIX = "update/"
"""Before each name, under secure aggregation. FCP's plan builder uses the same."""
CLIENTS = "clients"
"""Under secure aggregation, a 1 from each client."""

GROUP_BY, SUM = "fedsql_group_by", "GoogleSQL:sum"
DP_GROUP_BY, DP_SUM = "fedsql_dp_group_by", "GoogleSQL:$differential_privacy_sum"
"""The intrinsics of a query's plan."""
