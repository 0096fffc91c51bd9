import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import Unavailable

pytest.register_assert_rewrite(
    "tests.sdk.answer",
    "tests.support.websocket_scripts",
    "tests.support.corpus",
    "tests.support.replies",
    "tests.support.upstream",
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# The same examples in every run and no time limits, so that a slow machine cannot fail a property.
settings.register_profile(
    "seeded",
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing program skips its tests and says why. In CI it fails them, so that none goes unrun."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, f"Not run: {call.excinfo.value}")
    return report
