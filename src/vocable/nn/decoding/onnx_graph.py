"""Building graphs for ONNX Runtime in memory, with weights in fp32 or int8.

On a CPU, a step of decoding waits on memory and on Python. A graph runs it in one call, with kernels that read int8.
"""

from itertools import count, islice
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch.nn import functional

from vocable.models import onnx_runtime

INT8_BLOCK = 128
"""So many neighbours in a row share a scale, among the weights and among the inputs alike."""

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

_IR_VERSION = 8
_OPSETS = {"": 17, CONTRIB: 1}

_BYTES_PER_THREAD = 2**21
"""Waking a thread takes longer than reading less than this."""


def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Levels [outputs, blocks, INT8_BLOCK] in uint8, where 128 stands for zero, and the scale of each block."""
    blocks = functional.pad(weight, (0, -weight.shape[1] % INT8_BLOCK)).unflatten(1, (-1, INT8_BLOCK))
    scales = torch.maximum(blocks.amax(-1), -blocks.amin(-1)).clamp(min=1e-30) / 127
    return blocks.div_(scales[..., None]).add_(128.5).to(torch.uint8), scales


def _value_info(name: str, dtype: Any) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape=None)


def _external_tensor(name: str, values: np.ndarray) -> TensorProto:
    """Describe a tensor whose values the session is handed in memory."""
    dtype = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = TensorProto(name=name, dims=values.shape, data_type=dtype, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="memory")
    return tensor


class Graph:
    """Values are known by their names. Linear layers hold their weights in `dtype`, and all else is fp32."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._names = dtype, (f"v{number}" for number in count())
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._tensors: list[TensorProto] = []
        self._weights: dict[str, np.ndarray] = {}

    def input(self, name: str, dtype: Any = np.float32) -> str:
        self._inputs.append(_value_info(name, dtype))
        return name

    def integers(self, *values: int) -> str:
        name = next(self._names)
        self._tensors.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def weight(self, values: torch.Tensor) -> str:
        """Weights go beside the model and not into it, as protobuf would copy them twice and stops at 2 GB."""
        self._weights[name := next(self._names)] = values.contiguous().numpy(force=True)
        self._tensors.append(_external_tensor(name, self._weights[name]))
        return name

    def node(self, kind: str, *inputs: str, outputs: int = 1, domain: str = "", **attributes: Any) -> list[str]:
        names = list(islice(self._names, outputs))
        self._nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        return names

    def linear(self, inputs: str, weight: torch.Tensor) -> str:
        """`inputs @ weight.T`. In int8, each row of the inputs is rounded on its own, whatever the others hold."""
        weight = weight.detach().to("cpu", torch.float32)
        if self._dtype != torch.int8:
            return self.node("FusedMatMul", inputs, self.weight(weight), domain=CONTRIB, transB=1)[0]
        shape = {"N": weight.shape[0], "K": weight.shape[1], "bits": 8, "block_size": INT8_BLOCK}
        parts = map(self.weight, quantize(weight))
        return self.node("MatMulNBits", inputs, *parts, domain=CONTRIB, accuracy_level=4, **shape)[0]

    def session(self, *outputs: str) -> Any:
        """An `InferenceSession`, which has its own copy of the weights, on at most as many threads as torch has."""
        results = [_value_info(name, np.float32) for name in outputs]
        graph = helper.make_graph(self._nodes, "graph", self._inputs, results, self._tensors)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets).SerializeToString()
        runtime, weights = onnx_runtime(), self._weights
        options, size = runtime.SessionOptions(), sum(item.nbytes for item in weights.values())
        values = [runtime.OrtValue.ortvalue_from_numpy(item) for item in weights.values()]
        options.add_external_initializers(list(weights), values)
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = max(1, min(torch.get_num_threads(), size // _BYTES_PER_THREAD))
        options.enable_mem_pattern = False  # It would keep a plan for every length of prompt.
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls, torch needs the cores.
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxLinear:
    """A linear layer on the CPU, with no gradient."""

    def __init__(self, weight: torch.Tensor, dtype: torch.dtype, bias: torch.Tensor | None = None) -> None:
        graph = Graph(dtype)
        outputs = graph.linear(graph.input("inputs"), weight)
        if bias is not None:
            [outputs] = graph.node("Add", outputs, graph.weight(bias.float()))
        self._session, self._outputs, self.shape = graph.session(outputs), [outputs], weight.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.numpy(force=True).reshape(-1, self.shape[1])
        [outputs] = self._session.run(self._outputs, {"inputs": rows})
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], self.shape[0]))
