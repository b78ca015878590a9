"""What differs between the releases of Airflow that the provider runs on."""

from typing import TYPE_CHECKING, Any

from airflow import sdk

import asset_lib as al

IS_3_1 = not hasattr(sdk, "CronDataIntervalTimetable")

# Airflow 3.2 moved these into its task SDK.
if TYPE_CHECKING or not IS_3_1:
    from airflow.sdk import CronDataIntervalTimetable, DeltaDataIntervalTimetable, conf
    from airflow.sdk.bases.decorator import determine_kwargs
    from airflow.sdk.exceptions import (
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowTimetableInvalid,
    )
else:
    from airflow.configuration import conf
    from airflow.exceptions import (
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowTimetableInvalid,
    )
    from airflow.timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
    from airflow.utils.operator_helpers import determine_kwargs

__all__ = [
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSensorTimeout",
    "AirflowTimetableInvalid",
    "CronDataIntervalTimetable",
    "DeltaDataIntervalTimetable",
    "alias_extra",
    "conf",
    "determine_kwargs",
    "partition_key",
    "timetable_field",
]


def timetable_field(timetable: Any, name: str) -> Any:
    """`None` if it has none. The classes of `airflow.timetables`, the only ones in 3.1, keep their fields private."""
    return getattr(timetable, name, getattr(timetable, f"_{name}", None))


def alias_extra(extra: dict[str, Any]) -> dict[str, Any]:
    """Airflow 3.1 loses an alias's events if an extra holds a list, so there a list becomes lines of text."""
    if not IS_3_1:
        return extra
    return {name: "\n".join(value) if isinstance(value, list) else value for name, value in extra.items()}


def partition_key(run: Any) -> str | None:
    """The key of a partitioned run. Airflow 3.1 has no such runs, and 3.2 does not tell a task their dates."""
    key: str | None = getattr(run, "partition_key", None)
    if key is not None and not hasattr(run, "partition_date"):
        raise al.ConfigError(
            f"This run has the partition key {key!r}, and before 3.3 Airflow does not tell a task which period a key "
            "stands for. Upgrade to Airflow 3.3, or give the task window_start and window_end, or a partition."
        )
    return key
