"""A scene from poses that are already in memory."""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.assembly import assemble
from distmvs.scene.project import Pose, Project, Shot
from distmvs.scene.scene import Lens, Scene


def scene_from_arrays(
    photos: str | os.PathLike[str],
    names: Sequence[str],
    intrinsics: ArrayLike,
    world_to_camera: ArrayLike,
    distortion: ArrayLike = (),
    config: SceneConfig | None = None,
) -> Scene:
    """A scene of the N photos that `names` gives below the folder `photos`.

    `intrinsics` is [N, 3, 3] or one [3, 3], in pixels of the stored photos, whose first pixel's centre is (0.5, 0.5).
    `world_to_camera` is [N, 4, 4] or [N, 3, 4], with x right, y down and z forward.
    `distortion` is [N, K] or one [K], the first K of OpenCV's k1, k2, p1, p2, k3, k4, k5, k6.
    """
    count, folder = len(names), Location.of(photos)
    matrices, poses, terms = (np.asarray(array, np.float64) for array in (intrinsics, world_to_camera, distortion))
    for name, array, fits, shape in (
        ("intrinsics", matrices, matrices.shape in ((3, 3), (count, 3, 3)), f"[{count}, 3, 3] or [3, 3]"),
        ("world_to_camera", poses, poses.shape in ((count, 3, 4), (count, 4, 4)), f"[{count}, 4, 4]"),
        (
            "distortion",
            terms,
            terms.ndim and terms.shape[:-1] in ((), (1,), (count,)) and terms.shape[-1] <= 8,
            "[K <= 8]",
        ),
    ):
        if not fits:
            raise InputError(name, f"has the shape {list(array.shape)}", f"Give {shape}")
    if np.any(matrices[..., 0, 1]) or np.any(matrices[..., 2, :] != (0, 0, 1)):
        raise InputError("intrinsics", "has skew, or is transposed", "Give [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    params = np.zeros((count, 12))
    params[:, :4], params[:, 4 : 4 + terms.shape[-1]] = matrices[..., [0, 1, 0, 1], [0, 1, 2, 2]], terms
    shots = [
        Shot(os.fspath(name), partial(Lens, "FULL_OPENCV", params=tuple(own)), Pose.from_world_to_camera(pose))
        for name, own, pose in zip(names, params.tolist(), poses, strict=True)
    ]
    return assemble(Project(folder, shots, [folder]), config or SceneConfig())
