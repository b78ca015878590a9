"""Tells Airflow which failures another try can mend."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from airflow.sdk.exceptions import AirflowFailException

import asset_lib as al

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
        bare = copy(error)
    else:
        return
    failure = bare if bare.retryable else AirflowFailException(str(bare))
    try:
        raise failure from (None if bare.retryable else bare)
    finally:
        failure.__context__ = None
