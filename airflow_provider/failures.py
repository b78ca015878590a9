"""Tells Airflow which failures another try can mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

import asset_lib as al


class LoadCancelled(BaseException):
    """Airflow stopped the task. Not an `Exception`, so that no handler in a resource swallows it."""


@contextmanager
def failing_for_good() -> Iterator[None]:
    """Makes an error that is not retryable end the task, whatever its `retries`."""
    try:
        yield
    except al.Error as error:
        if error.retryable:
            raise
        raise AirflowFailException(str(error)) from error
