"""The guide to hangs works as it is written. It needs the watcher's package, which only test_watched_*.py install."""

import pytest

from guides import follow
from watched import INSTALLED

pytestmark = [pytest.mark.cluster, pytest.mark.pytorch, pytest.mark.timeout(900), pytest.mark.usefixtures("package")]


def test_hangs():
    follow("hangs.md", hosts=1, env=INSTALLED)
