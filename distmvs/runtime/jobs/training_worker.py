"""What runs on Ray Train's workers and in its controller."""

from __future__ import annotations

import os
import sys
import uuid
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from torch import distributed

from distmvs.errors import DistmvsError
from distmvs.models.network import Batch, Network
from distmvs.training.team import Team
from distmvs.training.trainer import train


class ProcessGroup(Team):
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._part = torch.full((1,), 1 / self.size, device=device)  # this worker's, of the latest batch

    def share_gradients(self, batch: Batch, network: Network) -> None:
        """Losses are mostly means over the pixels with a true depth, so a worker weighs as much as it has of those."""
        parameters = [p for p in network.parameters() if p.requires_grad]
        weight = (batch.depth > 0).sum().clamp(min=1).float().view(1)
        gradients = [(torch.zeros_like(p) if p.grad is None else p.grad * weight).flatten() for p in parameters]
        reached = weight.new_tensor([p.grad is not None for p in parameters])
        message = torch.cat([*gradients, reached, weight])
        distributed.all_reduce(message)
        *gradients, reached, total = message.split([*map(len, gradients), len(parameters), 1])
        self._part = weight / total
        for p, gradient, is_reached in zip(parameters, gradients, reached.tolist(), strict=True):
            p.grad = torch.empty_like(p).copy_((gradient / total).view(p.shape)) if is_reached else None

    def mean(self, figures: dict[str, float]) -> dict[str, float]:
        values = self._part * self._part.new_tensor(list(figures.values()))
        distributed.all_reduce(values)
        return dict(zip(figures, values.tolist(), strict=True))


def work(arguments: dict[str, Any]) -> None:
    torch.set_num_threads(arguments["threads"])
    if (device := get_device()).type == "cuda":
        torch.cuda.set_device(device)
    train(arguments["config"], arguments["out"], ray.train.report, ProcessGroup(device))


class Watcher(ray.train.UserCallback):
    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        print("  ".join(f"{name} {value:.6g}" for name, value in metrics[0].items()), flush=True)

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """An error with a known cause would only come again, so it ends the training instead of restarting it."""
        for error in worker_exceptions.values():
            if isinstance(known := getattr(error, "_base_exc", error), DistmvsError):
                raise known
        print("A worker failed; the workers restart from the last checkpoint", flush=True)


class LoopbackTrainer(TorchTrainer):
    """For a Ray on this machine alone. It may have no dashboard, which Ray Train's cleaner would look for."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, torch_config=_Loopback(), **options)

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


class _Loopback(TorchConfig):
    """Workers meet through a file, since torch's own meeting point listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


class _LoopbackBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        node: Any = ray._private.worker._global_node
        file = os.path.join(node.get_session_dir_path(), uuid.uuid4().hex)
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size, timeout = len(worker_group), backend_config.timeout_s
        ray.get([worker_group.execute_single_async(n, _meet, backend, n, size, file, timeout) for n in range(size)])


def _meet(backend: str, rank: int, size: int, file: str, timeout: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    _setup_torch_process_group(backend, rank, size, f"file://{file}", timeout)
