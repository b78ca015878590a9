"""These tests run small in `make test-all`, and at full size in `make stress`."""

import os

from hypothesis import Phase, settings

FULL = os.environ.get("STRESS") == "full"


def sized(small, full):
    return full if FULL else small


def examples(small, full, **others):
    """Failures are not shrunk: with real loads, that takes Hypothesis its whole five minutes."""
    return settings(max_examples=sized(small, full), phases=[Phase.generate], **others)
