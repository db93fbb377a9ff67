"""Small inputs for the PatchMatch-RL tests."""

from functools import cache

import numpy as np
import torch
from known_surfaces import camera_at, photo_from, true_map

from distmvs.geometry import DepthRange
from distmvs.kernels.device import CpuDevice
from distmvs.location import Location
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Batch
from distmvs.models.network_model import image_tensor
from distmvs.models.patchmatch_rl import SPEC
from distmvs.models.patchmatch_rl.network import PatchMatchRL
from distmvs.models.patchmatch_rl.planes import Grid
from distmvs.models.patchmatch_rl.search import search
from distmvs.models.weights import load_network

DEVICE = CpuDevice()
RANGE = DepthRange(6, 16)
PLACES = ((0, 0), (1.5, 0), (-1, 0.5), (0, -1.5), (2.5, 1))


def cameras(sources=3, width=48, height=32):
    return [camera_at(x, y, width=width, height=height) for x, y in PLACES[: 1 + sources]]


def batch_of(photos, truth, depth_range):
    rig = Rig.of(photos[0].camera, [photo.camera for photo in photos[1:]], depth_range)
    reference, *sources = map(image_tensor, photos)
    depth = torch.from_numpy(truth.depth / np.float32(depth_range.near))[None]
    visible = torch.ones(1, len(sources), *depth.shape[1:], dtype=torch.bool)
    normal = torch.from_numpy(truth.normal).permute(2, 0, 1)[None]
    return Batch(reference, torch.stack(sources, 1), rig, depth, normal, visible)


def plane_batch(sources=3, depth_range=RANGE, blank_radius=0.0, **size):
    """Photos of one slanted plane."""
    group = cameras(sources, **size)
    photos = [photo_from(camera, str(index), blank_radius) for index, camera in enumerate(group)]
    return batch_of(photos, true_map(group[0]), depth_range)


def true_planes(stride):
    """A level's grid, and that plane on it."""
    reference, *sources = cameras()
    truth = true_map(reference.scaled(1 / stride))
    grid = Grid(Rig.of(reference, sources, RANGE), stride, *truth.depth.shape)
    disparity = grid.scale * RANGE.near / torch.from_numpy(truth.depth)
    return grid, grid.planes_of(disparity, torch.from_numpy(truth.normal)[None])


def untrained(preset, **changes):
    torch.manual_seed(0)
    return PatchMatchRL(PatchMatchRL.presets[preset].model_copy(update=changes)).eval()


@cache
def shipped():
    return load_network(PatchMatchRL, Location.of(SPEC.shipped_weights))


@torch.no_grad()
def infer(network, batch, **settings):
    return network.infer(*network.batch_features(batch), batch.rig, SPEC.settings(**settings), DEVICE)


def steps_of(network, batch, schedule):
    torch.manual_seed(0)
    return list(search(network.policy, *network.batch_features(batch), batch.rig, schedule, DEVICE))
