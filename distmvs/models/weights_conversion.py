"""Turns a checkpoint of a network's authors into a weights file."""

import hashlib
import io
import warnings
import zipfile
from collections import OrderedDict

import torch
from torch import Tensor

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.models.network import Network
from distmvs.models.network_spec import read_weights_file, trainable_spec
from distmvs.models.weights import save_network

_WRAPPERS = ("model", "state_dict")  # keys under which trainers keep the tensors
_BOOKKEEPING = ("pytorch_lightning.", "argparse.Namespace")  # classes that trainers save beside them


def convert(model: str, checkpoint: Location, out: Location) -> Network:
    kind = trainable_spec(model).network_class()
    if out.exists():
        raise InputError(out, "exists already", "Name a new file")
    data = read_weights_file(checkpoint, remedy="Check the path")
    network = kind.from_authors(_tensors(data, checkpoint), checkpoint)
    save_network(network, out, {"converted_from_sha256": hashlib.sha256(data).hexdigest()})
    return network


def _tensors(data: bytes, file: Location) -> dict[str, Tensor]:
    """`weights_only` keeps the file from running code. A trainer's own classes are read as plain tables."""
    remedy = "Give the authors' .pth or .ckpt file"
    try:
        is_zip = zipfile.is_zipfile(io.BytesIO(data))
        named = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) if is_zip else []
        stand_ins = torch.serialization.safe_globals([(OrderedDict, n) for n in named if n.startswith(_BOOKKEEPING)])
        with stand_ins, warnings.catch_warnings(action="ignore"):
            content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises nearly any kind for a damaged file
        raise InputError(file, "is damaged, or is not a PyTorch checkpoint of plain tensors", remedy) from error
    for key in _WRAPPERS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise InputError(file, "does not hold a table of named tensors", remedy)
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}
