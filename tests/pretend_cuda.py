"""Two pretend GPUs, so that the CUDA paths run where there is none.

Values stay in the host's memory, and each storage is tagged with the GPU that it would be on.
Whatever CUDA refuses is refused: operands or generators on different devices, NumPy views of a
GPU's memory, NCCL exchanges from another device, and waits for a result inside a graph.
Kernels are not CUDA's, so this says nothing of speed or rounding.
"""

import pkgutil
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST = torch.device("cpu")
now = SimpleNamespace(gpu=0, in_graph=False, operations=0)

READ_BACK = {"item", "tolist", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__"}
CROSS_DEVICES = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__"}


def _memory(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage()


def device_of(tensor):
    return vars(_memory(tensor)).get("gpu", HOST)


def _named(device):
    device = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    return torch.device("cuda", now.gpu) if device == torch.device("cuda") else device


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _refuse(wrong, message):
    if wrong:
        raise RuntimeError(f"CUDA would refuse this: {message}")


def _wait(name):
    _refuse(now.in_graph, f"{name} waits for the device inside a graph")


def _moved(tensor, *arguments, copy=False, **options):
    """`Tensor.to`."""
    if arguments and torch.is_tensor(like := arguments[0]):
        arguments = device_of(like), like.dtype
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
    device = device_of(tensor) if device is None else _named(device)
    if crosses := device != device_of(tensor):
        _wait("a copy between devices")
    result = tensor.to(HOST if device.type == "cuda" else device, dtype, copy=copy or crosses)
    if device.type == "cuda":
        _memory(result).gpu = device
    return result


def _operands(name, arguments, options):
    """The tensors that must share a device. An index may also be on the host."""
    if name == "__deepcopy__":
        return [arguments[0]]
    if name not in ("__getitem__", "__setitem__"):
        return _tensors(arguments, options)
    tensor, index, *value = arguments
    indices = [own for own in _tensors(index) if own.ndim]
    for own in indices:
        _refuse(device_of(own) not in (HOST, device_of(tensor)), "an index on another device")
        if device_of(tensor) != HOST and (own.dtype == torch.bool or device_of(own) == HOST):
            _wait("indexing")
    return [tensor, *_tensors(value if indices else ())]


def _shared_device(name, operands, options):
    gpus = {*map(device_of, operands)} - {HOST}
    if gpus:
        in_place = name.endswith("_") and not name.endswith("__")
        target = operands[0] if in_place else options.get("out")
        # A single number on the host may join in, unless it is to be written.
        strays = [t for t in operands if device_of(t) == HOST and (t.ndim or t is target)]
        _refuse(strays or len(gpus) > 1, f"{name} of {[str(device_of(t)) for t in operands]}")
        _refuse(name in ("numpy", "__array__"), "a NumPy view of a GPU's memory")
        if name in READ_BACK:
            _wait(name)
    return gpus.pop() if gpus else HOST


class Placement(TorchFunctionMode):
    """Checks where each call's operands are, and tags its results."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__" and (device := device_of(arguments[0])) != HOST:
            answers = {"device": device, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in {"__get__", "_parse_to", "device", *CROSS_DEVICES}:
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda"):
            return _moved(*arguments, **options) if name == "to" else _moved(arguments[0], name)
        operands = _operands(name, arguments, options)
        device = _shared_device(name, operands, options)
        if options.get("device") is not None:
            device = _named(options["device"])
            options["device"] = HOST if device.type == "cuda" else device
        for own in [*arguments, *options.values()]:
            if isinstance(own, Generator):
                _refuse(own.device.type != device.type, f"{name} on {device} from {own.device}")
        result = function(*arguments, **options)
        if device.type == "cuda":
            now.operations += 1
            if name in ("tensor", "new_tensor"):
                _wait(name)
            inputs = operands if name == "__deepcopy__" else _tensors(arguments, options)
            given = {id(_memory(own)) for own in inputs}
            for own in _tensors(result):
                if id(_memory(own)) not in given:
                    _memory(own).gpu = device
        return result


class Generator(torch.Generator):
    def __new__(cls, device=HOST):
        return super().__new__(cls)

    def __init__(self, device=HOST):
        self._device = _named(device)

    @property
    def device(self):
        return self._device


def _capture(work, generator):
    """In place of `updates.capture`: every replay does the work, and may not wait."""

    def replay():
        now.in_graph = True
        try:
            return work()
        finally:
            now.in_graph = False

    return replay


def _over_gloo(exchange):
    def checked(*arguments, **options):
        for own in _tensors(arguments, options):
            _refuse(device_of(own) != _named("cuda"), f"NCCL with a tensor on {device_of(own)}")
        with torch._C.DisableTorchFunction():
            return exchange(*arguments, **options)

    return checked


def _pretend_nccl():
    begin = dist.init_process_group

    def init_process_group(backend, *arguments, device_id=None, **options):
        assert backend == "nccl"
        dist.all_reduce, dist.all_gather = map(_over_gloo, (dist.all_reduce, dist.all_gather))
        begin("gloo", *arguments, **options)

    dist.init_process_group = init_process_group
    DDPStrategy.determine_ddp_device_ids = DDPStrategy._register_ddp_hooks = lambda self: None


def run(name, *arguments):
    """Call the function `module:name` with pretend GPUs. This process is good for nothing after."""
    answers = {
        "is_available": True,
        "device_count": 2,
        "is_bf16_supported": True,
        "get_device_capability": (8, 0),
        "get_device_name": "pretend",
        "is_current_stream_capturing": False,
        "get_rng_state_all": [],
        "set_rng_state_all": None,
        "empty_cache": None,
        "mem_get_info": (10**8, 10**8),
        "memory_reserved": 0,
        "memory_allocated": 0,
    }
    for question, answer in answers.items():
        setattr(torch.cuda, question, lambda *_, answer=answer, **__: answer)
    torch.accelerator.current_accelerator = lambda **_: None  # a CUDA build would seek a driver
    torch.cuda.current_device = lambda: now.gpu
    torch.cuda.set_device = lambda device: vars(now).update(gpu=_named(device).index)
    torch.Generator = Generator
    _pretend_nccl()
    for module in [own for own in sys.modules if own.startswith(("rbmlab", "tests.helpers"))]:
        del sys.modules[module]  # they hold the real Generator
    pkgutil.resolve_name("rbmlab.backends.eager").capture = _capture
    pkgutil.resolve_name("rbmlab.model.devices").GPU_FROM = 0  # or tiny models would stay away
    with Placement():
        pkgutil.resolve_name(name)(*arguments)
    assert now.operations, "nothing ran on a pretend GPU"
