"""The example on Dagster: one partition for each month."""

import dagster as dg

from dagster_integration import build_assets
from deployments.github_issues import build_pipeline

# The offset includes the month that is under way, which is where edited issues move to.
months = dg.MonthlyPartitionsDefinition(start_date="2018-01-01", end_offset=1)
assets = build_assets(build_pipeline(partition_by="updated_at"), partitions_def=months)
defs = dg.Definitions(assets=assets)
