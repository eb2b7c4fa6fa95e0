"""The unit that costs are counted in, and where a cost can come from."""

# Money is counted in whole billionths of a dollar, so that sums do not drift.
NANO_PER_USD = 10**9

# Where a call's cost came from.
PROVIDER = "provider"
CONFIG = "config"
CATALOG = "catalog"
ESTIMATE = "estimate"
