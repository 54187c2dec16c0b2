"""No command loses a file, and a resumed run keeps only valid results. The job here copies a file in upper case."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from typer import Exit

import rigflow
from rigflow.cli.batch import process_files
from rigflow.cli.destinations import parse_output
from rigflow.demo.walk import make_walk
from rigflow.errors import RigFlowError
from rigflow.files import write_atomically
from rigflow.motion.standard_skeleton import make_standard_clip

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it uses links, modes and signals")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("lib/take.bvh", "a")


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def read_files(pattern="*"):
    return {path.as_posix(): path.read_text() for path in Path().rglob(pattern) if path.is_file()}


def read_summary(directory="out"):
    return json.loads(Path(directory, "rigflow-summary.json").read_text())


def copy_upper_case(source, destination, progress):
    if (text := source.read_text()) == "broken":
        raise RigFlowError(f"{source} is broken")
    with write_atomically(destination) as temporary_path:
        temporary_path.write_text(text.upper())


def run_batch(source, output, job=copy_upper_case, settings=(), **options):
    with pytest.raises(Exit) as exit_info:
        process_files(Path(source), parse_output(output), job, "Copied", settings, **options)
    return exit_info.value.exit_code


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("lib", "lib/day2"),
        ("lib", "link"),
        ("lib/day2", "lib"),
        ("lib", "other"),
        ("lib", "hard"),
        ("lib/take.bvh", "lib/day2"),
        ("lib/take.bvh", "hard/take.bvh"),
    ],
)
def test_file_that_rigflow_did_not_write_is_refused_with_nothing_written(source, output):
    write_file("lib/day2/take.bvh", "b")
    write_file("other/take.bvh", "c")
    Path("link").symlink_to("lib/day2")
    Path("hard").mkdir()
    Path("hard/take.bvh").hardlink_to("lib/take.bvh")
    before = read_files()
    with pytest.raises(RigFlowError, match="choose another"):
        run_batch(source, output)
    assert read_files() == before


def test_further_inputs_and_side_cars_are_protected_and_invalidate_results():
    write_file("rig.gltf", json.dumps({"asset": {"version": "2.0"}, "buffers": [{"uri": "rig.bin"}]}))
    write_file("rig.bin", "1")
    Path("link.bvh").symlink_to("rig.bin")
    with pytest.raises(RigFlowError, match=r"overwrite the input rig\.bin"):
        run_batch("lib/take.bvh", "link.bvh", inputs=[Path("rig.gltf")])
    shutil.copy("rig.gltf", "lib")
    shutil.copy("rig.bin", "lib")
    for changed, counts in (("x", {"done": 2}), ("lib/rig.bin", {"done": 1, "kept": 1}), ("rig.bin", {"done": 2})):
        write_file(changed, "2")
        assert run_batch("lib", "out", inputs=[Path("rig.gltf"), None], output_suffix=".txt") == 0
        assert read_summary()["counts"] == counts


@pytest.mark.parametrize("name", ["take.fbx", "TAKE.bvh"])
def test_two_inputs_with_one_output_are_refused(name, monkeypatch):
    write_file(f"lib/{name}", "b")
    if name == "TAKE.bvh":
        assert run_batch("lib", "case-sensitive") == 0
        monkeypatch.setattr("rigflow.cli.destinations._ignores_case", lambda path: True)
    with pytest.raises(RigFlowError, match="would both be written"):
        run_batch("lib", "out", output_suffix=".glb")
    assert not Path("out").exists()


def test_earlier_results_are_inputs_only_when_their_directory_is_given():
    for output in ("lib/cleaned", "lib/soft") * 2:
        assert run_batch("lib", output) == 0
    assert read_files("*.bvh").keys() == {"lib/take.bvh", "lib/cleaned/take.bvh", "lib/soft/take.bvh"}
    assert read_summary("lib/soft")["skipped"].keys() == {"cleaned"}
    assert run_batch("lib/cleaned", "out") == 0
    assert read_summary()["counts"] == {"done": 1}


def test_result_of_another_input_is_not_kept():
    write_file("lib/day2/take.bvh", "b")
    for source, output, expected in (("lib", "out", "A"), ("lib/day2", "out", "B"), ("lib/day2", "out/day2", "B")):
        assert run_batch(source, output) == 0
        assert Path(output, "take.bvh").read_text() == expected
    assert read_summary()["orphans"] == ["day2/take.bvh"]
    assert not read_files("*.bak")


def test_input_with_same_size_and_mtime_but_other_content_is_redone():
    run_batch("lib", "out")
    mtime = Path("lib/take.bvh").stat().st_mtime_ns
    write_file("lib/take.bvh", "b")
    os.utime("lib/take.bvh", ns=(mtime, mtime))
    run_batch("lib", "out")
    assert Path("out/take.bvh").read_text() == "B"


@pytest.mark.parametrize("source", ["lib", "lib/take.bvh"])
def test_modified_result_is_backed_up_and_redone(source):
    for _ in range(2):
        assert run_batch(source, "out") == 0
    write_file("out/take.bvh", "edited")
    assert run_batch(source, "out") == 0
    assert (Path("out/take.bvh").read_text(), [*read_files("*.bak").values()]) == ("A", ["edited"])


def test_deleting_the_journal_redoes_everything():
    run_batch("lib", "out")
    Path("out/.rigflow-done").unlink()
    assert (run_batch("lib", "out"), read_summary()["counts"], read_files("*.bak")) == (0, {"done": 1}, {})


def test_failure_reports_that_earlier_result_is_out_of_date(capfd):
    run_batch("lib", "out")
    write_file("lib/take.bvh", "broken")
    assert run_batch("lib", "out") == 1
    assert "out/take.bvh is unchanged, and out of date" in capfd.readouterr().err
    assert read_summary()["files"][0]["out_of_date"]


def test_input_that_changes_during_its_job_is_redone():
    def copy_and_extend(source, destination, progress):
        copy_upper_case(source, destination, progress)
        source.write_text("ab")

    run_batch("lib", "out", copy_and_extend)
    assert read_summary()["files"][0]["out_of_date"]
    run_batch("lib", "out")
    assert Path("out/take.bvh").read_text() == "AB"


def test_concurrent_run_into_one_directory_is_refused():
    def start_second_run(source, destination, progress):
        copy_upper_case(source, destination, progress)
        run_batch("lib", "out", settings=["other"])

    assert run_batch("lib", "out", start_second_run) == 1
    assert "another run is writing into out" in read_summary()["files"][0]["error"]


def test_every_directory_and_link_is_processed_or_reported(monkeypatch, capfd):
    for name in ("store/linked.bvh", "lib/.Trash-1000/deleted.bvh", "lib/private/secret.bvh"):
        write_file(name, "b")
    for name, target in (("day2", "../store"), ("dangling.bvh", "missing"), ("loop", "."), ("up", "..")):
        Path("lib", name).symlink_to(target)

    def list_directory(path, iterdir=Path.iterdir):  # root can read a directory of any mode
        if path.name == "private":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", list_directory)
    assert run_batch("lib", "out") == 1
    assert read_files("out/**/*.bvh").keys() == {"out/take.bvh", "out/day2/linked.bvh"}
    assert read_summary()["skipped"].keys() == {"dangling.bvh", "loop", "up"}
    messages = capfd.readouterr().err
    assert "lib/private cannot be read" in messages
    assert "lib/dangling.bvh was skipped" in messages


@pytest.mark.parametrize("output", ["v1.2", "v1.2/", "take.final/"])
def test_output_directory_may_have_a_dot(output):
    assert run_batch("lib/take.bvh", output) == 0
    assert Path(output, "take.bvh").read_text() == "A"


def test_save_keeps_link_and_mode_and_refuses_write_protected_file():
    clip, target = make_standard_clip(make_walk(0.2), 30), Path("lib/take.bvh")
    Path("link.bvh").symlink_to(target)
    target.chmod(0o444)
    with pytest.raises(PermissionError, match="write-protected"):
        rigflow.save(clip, "link.bvh")
    assert target.read_text() == "a"
    target.chmod(0o640)
    rigflow.save(clip, "link.bvh")
    assert (Path("link.bvh").is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o640)
    with pytest.raises(RigFlowError, match="overwrite the input"):
        rigflow.save(rigflow.load(target), "link.bvh")


def test_rerun_removes_leftovers_of_killed_writes_only():
    run_batch("lib", "out")
    script = (
        "import os, pathlib, rigflow.files as files\n"
        "with files.write_atomically(pathlib.Path('out/take.bvh')) as path: path.touch(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script])
    assert len(read_files(".partial-*")) == 1
    with write_atomically(Path("out/other.txt")) as in_use:
        in_use.touch()
        write_file("out/.partial-k3_x9abq/take.gltf", "left by 0.2.0")
        write_file("out/.partial-notes.txt", "the user's")
        assert run_batch("lib", "out") == 0
        assert {path.name for path in Path("out").glob(".partial-*")} == {in_use.name, ".partial-notes.txt"}


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect walk.bvh --save-map lib/take.bvh",
        "inspect walk.bvh --save-map map.json --map map.json",
        "inspect walk.bvh --csv lib/take.bvh",
        "inspect lib --report site",
        "clean lib -o out --report site",
        "clean walk.bvh -o out.bvh --report page.html",
        "clean walk.bvh -o map.bvh --map map.json",
        "fill walk.bvh -o map.bvh --map map.json --frames 1:3",
        "sample -o map.bvh --weights map.json",
        "demo -o site",
    ],
)
def test_secondary_paths_never_replace_user_files(run, arguments):
    rigflow.save(make_standard_clip(make_walk(0.2), 30), "walk.bvh")
    write_file("map.json", '{"rigflow_bone_map": 1, "bones": {}}')
    write_file("site/index.html", "<title>Our studio</title>")
    write_file("site/clean.bvh", "b")
    Path("page.html").symlink_to("walk.bvh")
    Path("map.bvh").symlink_to("map.json")
    before = read_files()
    code, _, err = run(*arguments.split())
    assert (code, err.count("\n"), read_files()) == (1, 1, before)
    assert "choose another" in err


@pytest.mark.parametrize("suffix", [".glb", ".gltf", ".fbx"])
def test_full_disk_gives_one_line_for_asset_formats(run, suffix):
    import resource

    rigflow.save(make_standard_clip(make_walk(0.5), 30), f"walk{suffix}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        code, _, err = run("clean", f"walk{suffix}", "-o", f"out/walk{suffix}", "--strength", 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (code, err.count("\n"), [*Path("out").iterdir()]) == (1, 1, [])
    assert "cannot be written (File too large); make room" in err
