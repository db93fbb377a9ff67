"""What runs on Ray Train's workers and in its controller."""

from __future__ import annotations

import os
import sys
import uuid
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from torch import distributed

from distmvs.errors import DistmvsError
from distmvs.models.network import Batch, Network
from distmvs.training.team import Team
from distmvs.training.trainer import train


class ProcessGroup(Team):
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size, self._device = distributed.get_rank(), distributed.get_world_size(), device

    def share_gradients(self, batch: Batch, network: Network) -> None:
        """Losses are means over the pixels with a true depth, so a worker weighs as much as it has of those."""
        parameters = [p for p in network.parameters() if p.requires_grad]
        weight = (batch.depth > 0).sum().clamp(min=1).float().view(1)
        gradients = [(torch.zeros_like(p) if p.grad is None else p.grad * weight).flatten() for p in parameters]
        reached = weight.new_tensor([p.grad is not None for p in parameters])
        message = torch.cat([*gradients, reached, weight])
        distributed.all_reduce(message)
        *gradients, reached, weight = message.split([*map(len, gradients), len(parameters), 1])
        for p, gradient, is_reached in zip(parameters, gradients, reached.tolist(), strict=True):
            p.grad = torch.empty_like(p).copy_((gradient / weight).view(p.shape)) if is_reached else None

    def mean(self, figures: dict[str, float]) -> dict[str, float]:
        values = torch.tensor(list(figures.values()), dtype=torch.float64, device=self._device)
        distributed.all_reduce(values)
        return dict(zip(figures, (values / self.size).tolist(), strict=True))


def work(arguments: dict[str, Any]) -> None:
    torch.set_num_threads(arguments["threads"])
    if (device := get_device()).type == "cuda":
        torch.cuda.set_device(device)
    team = ProcessGroup(device)

    def report(row: dict[str, float]) -> None:
        ray.train.report(row)
        if team.rank == 0:
            print("  ".join(f"{name} {value:.6g}" for name, value in row.items()), flush=True)

    train(arguments["config"], arguments["out"], report, team)


class Watcher(ray.train.UserCallback):
    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """An error with a known cause would only come again, so it ends the training instead of restarting it."""
        for error in worker_exceptions.values():
            if isinstance(known := getattr(error, "_base_exc", error), DistmvsError):
                raise known
        print(f"Worker {min(worker_exceptions)} failed; the workers restart from the last checkpoint", flush=True)


class Loopback(TorchConfig):
    """For a private Ray. Workers meet through a file, since torch's own meeting point listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


class _LoopbackBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        file = os.path.join(ray._private.worker._global_node.get_session_dir_path(), uuid.uuid4().hex)
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size, timeout = len(worker_group), backend_config.timeout_s
        ray.get([worker_group.execute_single_async(n, _meet, backend, n, size, file, timeout) for n in range(size)])


def _meet(backend: str, rank: int, size: int, file: str, timeout: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    _setup_torch_process_group(backend, rank, size, f"file://{file}", timeout)
