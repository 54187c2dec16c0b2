import zipfile

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from rigflow.training.library import read_library
from tests.support.amass import BETAS, WIDTHS, Z_UP, write_amass, write_body_models
from tests.support.takes import add_jitter
from tests.support.views import convert_to_layout, measure_aligned_error_mm, project_keypoints

LIMBS = [HUMAN.parent_joints[point] for point in HUMAN.index(*HUMAN.core)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_body_models(tmp_path_factory.mktemp("smplx"))


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("kind", WIDTHS)
def test_unchanged_take_round_trips_bit_for_bit(tmp_path, kind):
    rigflow.save(rigflow.load(write_amass(tmp_path / "in.npz", make_walk(1), kind)), tmp_path / "out.npz")
    assert read_members(tmp_path / "out.npz") == read_members(tmp_path / "in.npz")


@pytest.mark.parametrize(("kind", "rotation"), [("smpl", torch.eye(3)), ("smplh", Z_UP), ("smplx", Z_UP)])
def test_clean_without_fingers_preserves_hands_face_and_shape(tmp_path, kind, rotation):
    ground_truth_path, noisy = (
        write_amass(tmp_path / f"{i}.npz", m, kind, rotation)
        for i, m in enumerate((make_walk(3), add_jitter(make_walk(3))))
    )
    assert rigflow.inspect(rigflow.load(noisy)).up_axis == ("+Y" if kind == "smpl" else "+Z")
    rigflow.save(rigflow.clean(rigflow.load(noisy), fingers=False), output_path := tmp_path / "clean.npz")
    ground_truth, before, after = (rigflow.load(path).world()[1] for path in (ground_truth_path, noisy, output_path))
    assert (after - ground_truth).norm(dim=-1).mean() < 0.5 * (before - ground_truth).norm(dim=-1).mean()
    old, new = read_members(noisy), read_members(output_path)
    assert {name[:-4] for name in old if old[name] != new[name]} <= {"poses", "trans", "root_orient", "pose_body"}
    assert np.array_equal(np.load(output_path)["poses"][:, 66:], np.load(noisy)["poses"][:, 66:])
    assert kind != "smplx" or np.array_equal(np.load(output_path)["pose_body"], np.load(output_path)["poses"][:, 3:66])


@pytest.mark.parametrize("layout", ["smplh", "smplx", "package"])
def test_hands_are_cleaned_in_every_layout(tmp_path, layout):
    content = dict(np.load(write_amass(tmp_path / "in.npz", make_walk(2), "smplh")))
    poses, face = content.pop("poses"), np.full((len(content["trans"]), 9), 0.1)
    if layout == "package":
        names = "global_orient", "body_pose", "left_hand_pose", "right_hand_pose"
        content |= dict(zip(names, np.split(poses, [3, 66, 111], 1), strict=True))
    elif layout == "smplx":
        content |= {"poses": np.c_[poses[:, :66], face, poses[:, 66:]], "pose_hand": poses[:, 66:]}
    np.savez(tmp_path / "in.npz", **content | ({"poses": poses} if layout == "smplh" else {}))
    rigflow.save(cleaned := rigflow.clean(rigflow.load(tmp_path / "in.npz")), tmp_path / "out.npz")
    assert torch.allclose(rigflow.load(tmp_path / "out.npz").world()[1], cleaned.world()[1], atol=1e-4)
    result = np.load(tmp_path / "out.npz")
    hands = np.c_[result[names[2]], result[names[3]]] if layout == "package" else result["poses"][:, -90:]
    assert np.abs(hands).mean() < 0.5 * np.abs(poses[:, 66:]).mean()  # they are noise about zero
    if layout == "smplx":
        assert np.array_equal(result["poses"][:, 66:], np.c_[face, result["pose_hand"]])


def test_training_library_reads_amass_files(tmp_path):
    (run,) = read_library([write_amass(tmp_path / "take.npz", make_walk(3))], ignore_progress).runs
    assert (run.motion.world()[1] - make_walk(3).world()[1]).norm(dim=-1).max() < 0.002


@pytest.mark.extra
def test_joints_and_vertices_match_smplx_package(models, tmp_path):
    smplx = pytest.importorskip("smplx")
    content = np.load(write_amass(tmp_path / "take.npz", make_walk(0.2)))
    poses, frame_count = torch.tensor(content["poses"]).float(), len(content["poses"])
    model = smplx.SMPLX(
        str(models), gender="female", num_betas=16, use_pca=False, flat_hand_mean=True, batch_size=frame_count
    )
    model.vertex_joint_selector.extra_joints_idxs[:] = 0  # they index vertices of the full mesh
    names = "global_orient", "body_pose", "jaw_pose", "leye_pose", "reye_pose", "left_hand_pose", "right_hand_pose"
    parts = dict(zip(names, poses.split([3, 63, 3, 3, 3, 45, 45], 1), strict=True))
    expected = model(
        betas=torch.tensor(BETAS).float().expand(frame_count, -1),
        transl=torch.tensor(content["trans"]).float(),
        **parts,
    )
    clip = rigflow.load(tmp_path / "take.npz", body_model=models)
    assert torch.allclose(clip.world()[1][:, :22], expected.joints[:, :22], atol=1e-5)
    assert np.allclose(rigflow.vertices(clip), expected.vertices.detach(), atol=1e-5)


def test_fit_and_lift_estimate_body_shape(models, tmp_path):
    model = models / "SMPLX_FEMALE.npz"
    joints = rigflow.load(write_amass(tmp_path / "true.npz", make_walk(3)), model).world()[1]
    rigflow.save(rigflow.fit(joints[:, LIMBS], body_model=model), tmp_path / "fitted.npz")
    assert np.load(tmp_path / "fitted.npz")["betas"] == pytest.approx(BETAS, abs=0.25)
    assert (rigflow.load(tmp_path / "fitted.npz", models).world()[1][:, LIMBS] - joints[:, LIMBS]).norm(
        dim=-1
    ).mean() < 0.006

    points = torch.zeros(len(joints), 26, 3).index_copy(
        1, torch.tensor(HUMAN.index(*HUMAN.core)), joints[:, LIMBS] @ Z_UP
    )
    keypoints = project_keypoints(points, HUMAN, HUMAN.index(*HUMAN.core), np.random.default_rng(0), 0.003)[0]
    rigflow.save(
        rigflow.lift(convert_to_layout(keypoints, "coco"), layout="coco", body_model=model), tmp_path / "lifted.npz"
    )
    assert np.load(tmp_path / "lifted.npz")["betas"][1] < -0.2  # one camera determines proportions, not size
    assert (
        measure_aligned_error_mm(
            rigflow.load(tmp_path / "lifted.npz", models).world()[1][:, LIMBS], joints[:, LIMBS]
        ).mean()
        < 35
    )


def test_errors_name_cause(models, tmp_path):
    take = write_amass(tmp_path / "take.npz", make_walk(0.2))
    np.savez(tmp_path / "shape.npz", betas=BETAS)
    (tmp_path / "cut.npz").write_bytes(take.read_bytes()[:999])
    for call, message in (
        (lambda: rigflow.load(tmp_path / "shape.npz"), "not SMPL motion .it lacks 'root_orient'"),
        (lambda: rigflow.load(tmp_path / "cut.npz"), "not SMPL motion"),
        (lambda: rigflow.load(take, tmp_path / "SMPL_MALE.pkl"), "pkl files are not opened.*smpl-x.is.tue.mpg.de"),
        (lambda: rigflow.load(take, take), "not a body model"),
        (lambda: rigflow.vertices(rigflow.load(take)), "need the model's files"),
        (lambda: rigflow.save(rigflow.sample(1), tmp_path / "out.npz"), "only a whole SMPL take"),
    ):
        with pytest.raises(rigflow.RigFlowError, match=message):
            call()


@pytest.mark.parametrize("has_matrices", [False, True])
def test_smplx_package_parameters_are_cleaned_under_same_names(tmp_path, caplog, has_matrices):
    motion = add_jitter(make_walk(2))
    poses = motion.rotations if has_matrices else so3.log(motion.rotations).flatten(1)
    root, joints = poses.tensor_split([1 if has_matrices else 3], 1)
    arrays = {"global_orient": root, "body_pose": joints, "transl": motion.root, "jaw_pose": motion.root}
    np.savez(tmp_path / "in.npz", **{name: values.numpy() for name, values in arrays.items()})
    rigflow.save(cleaned := rigflow.clean(rigflow.load(tmp_path / "in.npz")), tmp_path / "out.npz")
    assert "30 fps is assumed" in caplog.text
    old, new = read_members(tmp_path / "in.npz"), read_members(tmp_path / "out.npz")
    assert {name: len(content) for name, content in new.items()} == {
        name: len(content) for name, content in old.items()
    }
    assert {name[:-4] for name in old if old[name] != new[name]} == {"global_orient", "body_pose", "transl"}
    assert torch.allclose(rigflow.load(tmp_path / "out.npz").world()[1], cleaned.world()[1], atol=1e-4)
