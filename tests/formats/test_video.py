"""Decoding, the people in a video, and the pose model. Every server here is on loopback."""

import hashlib
import os
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from rigflow.demo.walk import make_walk
from rigflow.errors import RigFlowError
from rigflow.formats import pose_model
from rigflow.formats.keypoints import ReadOptions, convert_to_points, read_people
from rigflow.formats.thumbnails import make_thumbnail
from rigflow.formats.video_frames import estimate_rate, read_image
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from tests.support.views import compute_human_points

WALK = compute_human_points(make_walk(1.2))
CONTENT = bytes(range(256)) * 2000


@pytest.fixture
def video():
    pytest.importorskip("mediapipe", reason="the video extra is not installed")
    from tests.support import video

    return video


def read_video_people(path):
    return read_people(path, ReadOptions(), ignore_progress)


@pytest.mark.video
def test_rotation_tag_and_variable_rate_give_same_keypoints(video, tmp_path):
    images = [video.paint_figure(video.make_background(400), points, 200) for points in WALK[:25]]
    frames = [*range(12), *range(12, 25, 3)]
    (expected,) = read_video_people(video.encode_video(tmp_path / "upright.mp4", images))
    for path in (
        video.encode_video(tmp_path / "portrait.mp4", images, rotation=-90),
        video.encode_video(tmp_path / "variable.mp4", [images[frame] for frame in frames], frames),
    ):
        (person,) = read_video_people(path)
        assert (person.detections.size, person.detections.fps) == ((400, 480), 25)
        assert np.linalg.norm((person.compute_values() - expected.compute_values())[..., :2], axis=2).mean() < 6


@pytest.mark.video
def test_person_is_kept_through_glare_while_another_enters(video, tmp_path):
    images = []
    for frame, points in enumerate(WALK):
        images.append(video.make_background(800))
        if not 18 <= frame < 24:
            video.paint_figure(images[-1], points, 200)
        if frame >= 12:
            video.paint_figure(images[-1], WALK[-frame], 600, video.GREEN)
    people = read_video_people(video.encode_video(tmp_path / "two.mp4", images))
    assert len(people) == 2
    for person, centre, channel in zip(people, (200, 600), (0, 1), strict=True):
        hips = person.compute_values()[:, 23]
        assert np.abs(hips[hips[:, 2] > 0, 0] - centre).max() < 60
        assert hips[-1, 2] > 0
        assert make_thumbnail(person, convert_to_points(person, HUMAN, None))[45, 64].argmax() == channel


@pytest.mark.video
def test_mediapipe_sends_no_metrics(video, tmp_path, monkeypatch):
    path = video.encode_video(tmp_path / "one.mp4", [video.paint_figure(video.make_background(), WALK[0])] * 2)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("https_proxy", address := f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert len(read_video_people(path)) == 1
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert os.environ["https_proxy"] == address


def test_image_follows_its_orientation_tag(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.uint8([[[255] * 3] * 16 + [[0] * 3] * 16] * 8)).save(tmp_path / "photo.jpg", exif=exif)
    frame = read_image(tmp_path / "photo.jpg")
    assert (frame.size, frame.image[:12].min() > 200) == ((8, 32), True)


@pytest.mark.parametrize("fps", [24, 30000 / 1001, 60])
def test_rate_survives_millisecond_timestamps_and_slow_part(fps):
    times = (np.arange(600) / fps).round(3)
    assert estimate_rate(times) == (pytest.approx(fps, rel=1e-5), True)
    assert estimate_rate(np.r_[times[:200], times[200::3]]) == (pytest.approx(fps, rel=2e-3), False)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serve the returned file as the model."""
    pytest.importorskip("certifi", reason="the video extra is not installed")
    (path := tmp_path / "model.task").write_bytes(CONTENT)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv(pose_model.MODEL_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pose_model, "_URL", f"http://127.0.0.1:{server.server_port}/model.task")
    monkeypatch.setattr(pose_model, "_SHA256", hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setattr(pose_model, "_BYTE_COUNT", len(CONTENT))
    monkeypatch.setattr(pose_model, "get_cache_directory", lambda: tmp_path / "cache")
    with server:
        yield path
        server.shutdown()


@pytest.mark.video
def test_model_is_downloaded_once_and_only_when_online(publisher, tmp_path):
    with pytest.raises(RigFlowError, match="Blender is offline"):
        pose_model.load_pose_model(None, False, ignore_progress)
    fractions = []
    assert pose_model.load_pose_model(None, True, lambda fraction, stage: fractions.append(fraction)) == CONTENT
    assert 0 < fractions[0] < fractions[-1] == 1
    next((tmp_path / "cache").iterdir()).write_bytes(b"damaged")
    assert pose_model.load_pose_model(None, True, ignore_progress) == CONTENT
    publisher.unlink()
    assert pose_model.load_pose_model(None, False, ignore_progress) == CONTENT


@pytest.mark.video
def test_wrong_or_failed_download_is_not_kept(publisher, tmp_path):
    publisher.write_bytes(CONTENT[:-1])
    with pytest.raises(RigFlowError, match="wrong checksum"):
        pose_model.load_pose_model(None, True, ignore_progress)
    publisher.unlink()
    with pytest.raises(RigFlowError, match=r"download failed.*404"):
        pose_model.load_pose_model(None, True, ignore_progress)
    assert not (tmp_path / "cache").exists()


def test_model_is_read_from_named_directory(tmp_path):
    with pytest.raises(RigFlowError, match="no pose model at"):
        pose_model.load_pose_model(tmp_path, False, ignore_progress)
    (tmp_path / "pose_landmarker_heavy.task").write_bytes(CONTENT)
    assert pose_model.load_pose_model(tmp_path, False, ignore_progress) == CONTENT
