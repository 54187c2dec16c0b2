"""A pytest plugin. With RIGFLOW_TEST_STRICT=1, a skip fails unless its reason is expected.

Otherwise a missing library would turn its tests into passes.
"""

import os
import re

import pytest

EXPECTED_REASONS = re.compile(r"there is no (GPU|CUDA device)|not in \.\./shared|bpy 4\.2 crashes")


def fail_unexpected_skip(report):
    if os.environ.get("RIGFLOW_TEST_STRICT") and report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        if not EXPECTED_REASONS.search(reason):
            report.outcome, report.longrepr = "failed", f"Unexpected skip at {path}:{line}: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))
