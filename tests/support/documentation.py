"""The examples in the user documentation. It needs only the standard library."""

import re

from tests.support.paths import PROJECT

DEVELOPER_PAGES = ("contributing.md", "measurements.md", "papers.md")  # their commands are tests and benchmarks
PAGES = [
    path for path in (PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))) if path.name not in DEVELOPER_PAGES
]


def read_code_blocks(language):
    """Return {"page.md-1": code, ...} for the fenced blocks in `language`, numbered within each page."""
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return {
        f"{page.name}-{number}": code
        for page in PAGES
        for number, code in enumerate(pattern.findall(page.read_text(encoding="utf-8")), 1)
    }
