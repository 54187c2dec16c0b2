"""The report and its index, in a real browser, and the other forms of a library's quality."""

import csv
import json
import shutil
from dataclasses import replace

import pytest

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.clips import save_clips
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.takes import add_jitter, make_noisy_walk

MARKUP_NAME = "</script><img src=x onerror=alert(1)>Arm"


@pytest.fixture
def browser_page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.endswith(".html") or problems.append(request.url))
        yield page
        assert not problems


@pytest.fixture
def page(run, tmp_path, browser_page):
    clip = make_standard_clip(make_noisy_walk(), 30)
    names = tuple(MARKUP_NAME if name == "LeftArm" else name for name in clip.skeleton.names)
    rigflow.save(replace(clip, skeleton=replace(clip.skeleton, names=names)), tmp_path / "R&D take.bvh")
    assert (
        run("clean", tmp_path / "R&D take.bvh", "-o", tmp_path / "out.bvh", "--report", tmp_path / "page.html")[0] == 0
    )
    browser_page.goto((tmp_path / "page.html").as_uri())
    return browser_page


@pytest.fixture
def library(tmp_path):
    """Return a directory with a broken file, a noisy take, and a file of a clean and a very noisy take."""
    clean, noisy, worst = (make_standard_clip(add_jitter(make_walk(1), degrees), 30) for degrees in (0, 1, 4))
    rigflow.save(noisy, tmp_path / "in/day #1/50% é.bvh")
    save_clips([replace(clean, name="=1+1"), replace(worst, name=MARKUP_NAME)], tmp_path / "in/two.glb")
    (tmp_path / "in/broken.bvh").write_text("HIERARCHY")
    return tmp_path / "in"


def test_report_shows_metrics_plays_and_seeks_to_fault(page):
    def take_screenshot():
        return page.locator("#view").screenshot()

    assert page.inner_text("h1") == "R&D take.bvh"
    title, before, after = page.locator("#figures tr").first.locator("td").all_inner_texts()
    assert title == "Foot slide while planted"
    assert float(after.split()[0]) < 0.1 * float(before.split()[0])

    first_image = take_screenshot()
    assert page.locator("#faults td").all_inner_texts()[:3] == ["39:42", MARKUP_NAME, "pop"]
    page.click("#faults tr")
    assert page.inner_text("#at") == "Frame 40"
    assert take_screenshot() != first_image
    page.click("#timeline", position={"x": 5, "y": 5})
    assert take_screenshot() == first_image
    page.click("#play")
    page.locator("#at", has_text="Frame 1").wait_for()
    assert page.inner_text("#play") == "Pause"


def test_directory_report_has_one_page_per_take(run, tmp_path):
    rigflow.save(make_standard_clip(make_noisy_walk(2, 120), 120), tmp_path / "in/day/a.bvh")
    assert run("clean", tmp_path / "in", "-o", tmp_path / "out", "--report", tmp_path / "pages")[0] == 0
    assert '"fps": 120' in (tmp_path / "pages/day/a.bvh.html").read_text(encoding="utf-8").replace("120.0", "120")


def test_index_sorts_takes_and_links_to_their_pages(run, library, tmp_path, browser_page):
    assert run("inspect", library, "--report", tmp_path / "pages")[0] == 1
    browser_page.goto((tmp_path / "pages/index.html").as_uri())
    links, worst_first = (
        browser_page.locator("#takes a"),
        [f"two.glb: {MARKUP_NAME}", "day #1/50% é.bvh", "two.glb: =1+1"],
    )
    assert links.all_inner_texts() == worst_first
    assert "broken.bvh" in browser_page.inner_text("#failures")
    for title, order in (("Noise", [0, 1, 2]), ("Noise", [2, 1, 0]), ("Take", [1, 0, 2])):
        browser_page.get_by_role("button", name=title).click()
        assert links.all_inner_texts() == [worst_first[index] for index in order]
    for label in worst_first:
        browser_page.get_by_role("link", name=label).click()
        browser_page.locator("#quality tr").first.wait_for()
        assert browser_page.inner_text("h1") == label.removeprefix("day #1/")
        browser_page.go_back()


def test_inspect_ranks_directory_as_table_json_and_csv(run, library, tmp_path):
    code, out, err = run("inspect", library, "--json", "--csv", tmp_path / "takes.csv")
    rows = json.loads(out)
    assert (code, err.count("\n"), "broken.bvh" in err) == (1, 1, True)
    assert [row["animation"] for row in rows] == [MARKUP_NAME, "", "=1+1"]
    assert rows[1]["score"] == rigflow.inspect(rigflow.load(rows[1]["path"])).quality.score
    with (tmp_path / "takes.csv").open(encoding="utf-8-sig", newline="") as file:
        *takes, failure = csv.DictReader(file)
    assert [float(take["score"]) for take in takes] == [row["score"] for row in rows]
    assert (takes[2]["animation"], "broken.bvh" in failure["error"]) == ("'=1+1", True)
    table = run("inspect", library, "--csv", tmp_path / "takes.csv")[1].splitlines()
    assert [line.split()[0] for line in table[2:]] == [f"{row['score']:.1f}" for row in rows]


def test_summary_keeps_quality_and_deleted_page_is_rebuilt(run, library, tmp_path):
    (library / "broken.bvh").unlink()
    for expected_counts in ({"done": 2}, {"done": 1, "kept": 1}):
        assert run("clean", library, "-o", tmp_path / "out", "--report", tmp_path / "pages")[0] == 0
        summary = json.loads((tmp_path / "out/rigflow-summary.json").read_text())
        (noisy,), (_, worst) = (file["takes"] for file in summary["files"])
        assert (summary["counts"], len(list(tmp_path.glob("pages/**/*.html")))) == (expected_counts, 4)
        assert worst["quality"]["score"] > noisy["quality"]["score"] > 5 * noisy["quality_after"]["score"]
        (tmp_path / "pages" / worst["page"]).unlink()
