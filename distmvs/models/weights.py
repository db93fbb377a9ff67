"""The weights file: safetensors, whose metadata names the model and holds its architecture."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor, nn

from distmvs.config.loading import validate
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.models.network import Network
from distmvs.models.network_spec import WEIGHTS_REMEDY, read_weights_file

N = TypeVar("N", bound=Network)

FORMAT_VERSION = 1
_METADATA_KEY = "distmvs"


def write_tensors(file: Location, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    header = {"format": FORMAT_VERSION, **record}
    header["checksum"] = _checksum(plain, header)
    file.publish(safetensors.torch.save(plain, {_METADATA_KEY: json.dumps(header)}))


def read_tensors(file: Location) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record that `write_tensors` was given, verified."""
    data = read_weights_file(file)
    try:
        tensors = safetensors.torch.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        record = json.loads(header["__metadata__"][_METADATA_KEY])
        version, checksum = record["format"], record.pop("checksum")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(file, "is damaged, or is not a distmvs weights file", WEIGHTS_REMEDY) from error
    if version != FORMAT_VERSION:
        raise InputError(file, f"has weights format {version}, which this release cannot read", "Upgrade distmvs")
    if checksum != _checksum(tensors, record):
        raise InputError(file, "is damaged: its checksum does not match", "Copy the file again")
    return tensors, record


def save_network(network: Network, file: Location, origin: Mapping[str, Any]) -> None:
    """`origin` says how the weights were made."""
    architecture = network.architecture.model_dump(mode="json")
    write_tensors(file, network.state_dict(), {"model": network.name, "architecture": architecture, "origin": origin})


def load_network(kind: type[N], file: Location) -> N:
    tensors, record = read_tensors(file)
    if record.get("model") != kind.name:
        raise InputError(file, f"holds weights for {record.get('model')}, not for {kind.name}", WEIGHTS_REMEDY)
    network = kind(validate(type(kind.presets["shipped"]), record["architecture"], file, "architecture."))
    load_renamed(network, tensors, {name: name for name in network.state_dict()}, file)
    return network.eval()


def load_renamed(network: nn.Module, tensors: Mapping[str, Tensor], names: Mapping[str, str], file: object) -> None:
    """Fill the network from `tensors[names[ours]]`. Any tensor that is missing, spare or misshapen is refused."""
    state = network.state_dict()
    problems = []
    for ours, theirs in names.items():
        if theirs not in tensors:
            problems.append(f"{theirs} is missing")
        elif tensors[theirs].shape != state[ours].shape:
            problems.append(f"{theirs} has shape {list(tensors[theirs].shape)}, not {list(state[ours].shape)}")
        elif not tensors[theirs].isfinite().all():
            problems.append(f"{theirs} is not finite")
    spare = tensors.keys() - names.values()
    problems += [f"{name} is unexpected" for name in sorted(spare) if not name.endswith("num_batches_tracked")]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        cause = f"does not fit this network: {', '.join(problems[:3])}{more}"
        raise InputError(file, cause, "Check that the file belongs to this model")
    counters = {name: value for name, value in state.items() if name.endswith("num_batches_tracked")}
    network.load_state_dict(counters | {ours: tensors[theirs] for ours, theirs in names.items()})


def _checksum(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> str:
    digest = xxhash.xxh3_128(json.dumps(record, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
