"""Camera calibrations: Qualisys's .qca.txt, and the TOML of Pose2Sim, Anipose and FreeMoCap."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.text import decode_text
from rigflow.geometry import so3

_QUALISYS_SUBPIXELS = 64
_QUALISYS_DISTORTION = (
    *("radialDistortion1", "radialDistortion2", "tangentalDistortion1", "tangentalDistortion2", "radialDistortion3"),
)
_UNDISTORTION_STEPS = 10


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera in OpenCV's convention: X right, Y down and Z forward."""

    name: str
    matrix: np.ndarray  # (3, 3), in pixels
    distortion: np.ndarray  # (5,): k1, k2, p1, p2 and k3
    rotation: np.ndarray  # (3, 3), camera from world
    position: np.ndarray  # (3,), in the world
    size: tuple[float, float] | None = None

    def compute_directions(self, pixels: np.ndarray) -> np.ndarray:
        """Return the unit vectors (..., 3), in the world, of the rays through `pixels` (..., 2)."""
        distorted = ((pixels - self.matrix[:2, 2]) / self.matrix.diagonal()[:2]).clip(-3, 3)
        (k1, k2, p1, p2, k3), ideal = self.distortion, distorted
        for _ in range(_UNDISTORTION_STEPS):
            x, y = np.moveaxis(ideal, -1, 0)
            r2 = x * x + y * y
            tangential = np.stack([2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y], -1)
            ideal = (distorted - tangential) / (1 + r2 * (k1 + r2 * (k2 + r2 * k3))).clip(0.3, 3)[..., None]
        directions = np.concatenate([ideal, np.ones_like(ideal[..., :1])], -1) @ self.rotation
        return directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def read_calibration(path: Path) -> list[Camera]:
    text = decode_text(path.read_bytes())
    try:
        if path.suffix.lower() == ".toml":
            tables = tomllib.loads(text).items()
            cameras = [
                _parse_toml(key, table) for key, table in tables if isinstance(table, dict) and "matrix" in table
            ]
        else:
            elements = ElementTree.fromstring(text).iter("camera")
            cameras = [_parse_qualisys(element) for element in elements if element.get("active") != "0"]
        for camera in cameras:
            values = np.r_[camera.matrix.ravel(), camera.distortion, camera.rotation.ravel(), camera.position]
            if not (np.isfinite(values).all() and camera.matrix.diagonal().all()):
                raise ValueError(f"camera {camera.name!r} has a focal length of 0 or a value that is not finite")
    except (ValueError, LookupError, TypeError, ElementTree.ParseError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RigFlowError(
            f"{path.name} is not a usable calibration ({cause}); give Qualisys's .qca.txt, or Pose2Sim's TOML"
        ) from error
    return cameras


def _parse_toml(key: str, table: dict) -> Camera:
    coefficients = np.ravel(table.get("distortions", [])).astype(float)
    if table.get("fisheye") or coefficients[5:].any():
        raise ValueError(f"camera {key!r} has a fisheye or rational lens model")
    rotation = so3.exp(torch.from_numpy(np.reshape(table["rotation"], 3).astype(float))).numpy()
    position = -np.reshape(table["translation"], 3).astype(float) @ rotation
    matrix, distortion = np.reshape(table["matrix"], (3, 3)).astype(float), np.r_[coefficients, np.zeros(5)][:5]
    size = (float(table["size"][0]), float(table["size"][1])) if "size" in table else None
    return Camera(str(table.get("name", key)), matrix, distortion, rotation, position, size)


def _parse_qualisys(element: ElementTree.Element) -> Camera:
    attributes = {child.tag: child.attrib for child in element}
    lens, transform = attributes["intrinsic"], attributes["transform"]
    fx, fy, cx, cy = (
        float(lens[key + axis]) / _QUALISYS_SUBPIXELS for key in ("focalLength", "centerPoint") for axis in "UV"
    )
    rotation = np.array([[float(transform[f"r{row}{column}"]) for column in "123"] for row in "123"])
    return Camera(
        element.get("serial", ""),
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        np.array([float(lens.get(key, 0)) for key in _QUALISYS_DISTORTION]),
        np.diag([1, -1, -1]) @ rotation,  # Qualisys's cameras have Y up, and look along -Z
        np.array([float(transform[axis]) for axis in "xyz"]) / 1000,
    )
