from tests.report.conftest import group, report, run  # noqa: F401
