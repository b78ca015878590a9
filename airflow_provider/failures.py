"""Tells Airflow which failures are worth a retry."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import asset_lib as al
from airflow_provider.compat import AirflowFailException

log = logging.getLogger(__name__)


class LoadCancelled(BaseException):
    """Airflow stopped the task. Not an `Exception`, so that no handler in a resource swallows it."""


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Makes an error that is not retryable end the task, whatever its `retries`.

    The UI opens a log at its end, where a long traceback would hide the message. So that goes in a folded group.
    """
    try:
        yield
    except al.Error as error:
        log.info("::group::Traceback")
        log.info("The load failed here:", exc_info=True)
        log.info("::endgroup::")
        short = copy(error)
    else:
        return
    failure = short if short.retryable else AirflowFailException(str(short))
    try:
        raise failure from (None if short.retryable else short)
    finally:
        failure.__context__ = None
