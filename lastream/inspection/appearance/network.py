"""The first layers of DINOv2 (Oquab et al., 2023), which describe each patch of a picture.

Its makers publish weights but no ONNX file, so the graph is laid out here, and ONNX Runtime runs it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import cv2
import numpy as np

from lastream.values.errors import require

if TYPE_CHECKING:
    from onnx import ModelProto

PATCH_PX = 14  # the side of a patch
WIDTH = 384  # the length of the feature vector of a patch

_HEADS = 6
_MEAN, _SIGMA = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255  # of ImageNet, in RGB
_OPSET, _IR_VERSION = 20, 9


class Network:
    """Runs on pictures with this many rows and columns of `patches`. Several threads may call it at once."""

    def __init__(self, weights: Mapping[str, np.ndarray], patches: tuple[int, int], layers: int) -> None:
        """Raises KeyError or ValueError for the weights of another network."""
        runtime = require("onnxruntime", "deep")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores belong to the camera, or to other workers
        graph = _Graph(weights).model(patches, layers).SerializeToString()
        self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._patches = patches

    def describe(self, rgb: np.ndarray) -> np.ndarray:
        """Return features of shape (rows, columns, WIDTH), for a picture with levels of 0 to 255."""
        rows, columns = self._patches
        levels = ((rgb - _MEAN) / _SIGMA).astype(np.float32)
        patches = levels.reshape(rows, PATCH_PX, columns, PATCH_PX, 3).transpose(0, 2, 4, 1, 3)
        (tokens,) = self._session.run(None, {"patches": patches.reshape(rows * columns, -1)})
        return np.asarray(tokens[1:].reshape(rows, columns, WIDTH))  # the first is the class token


class _Graph:
    """Builds the ONNX graph. Each private method adds nodes, and returns the name of their output."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._onnx = require("onnx", "deep")
        self._weights = weights
        self._nodes: list[object] = []
        self._constants: list[object] = []

    def model(self, patches: tuple[int, int], layers: int) -> "ModelProto":
        tokens = self._embedded("patches", patches)
        for number in range(layers):
            tokens = self._layer(tokens, f"encoder.layer.{number}")
        helper = self._onnx.helper
        floats = self._onnx.TensorProto.FLOAT
        count = patches[0] * patches[1]
        given = helper.make_tensor_value_info("patches", floats, [count, 3 * PATCH_PX**2])
        result = helper.make_tensor_value_info(self._normalised(tokens, "layernorm"), floats, [count + 1, WIDTH])
        graph = helper.make_graph(self._nodes, "dinov2", [given], [result], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _embedded(self, pixels: str, patches: tuple[int, int]) -> str:
        """Embed the patches. The position embeddings were learned on a finer grid, so they are interpolated."""
        positions = self._weights["embeddings.position_embeddings"][0]
        if positions.shape[1:] != (WIDTH,) or positions.dtype != np.float32:
            raise ValueError("the weights are of another size")
        side = round((len(positions) - 1) ** 0.5)
        planes = positions[1:].T.reshape(WIDTH, side, side)
        resized = np.array(
            [cv2.resize(plane, patches[::-1], interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
        )
        tokens = self._node("Add", self._linear(pixels, "embeddings.patch_embeddings.projection"), resized.T)
        return self._node("Concat", self._weights["embeddings.cls_token"][0] + positions[0], tokens, axis=0)

    def _layer(self, tokens: str, name: str) -> str:
        attended = self._attention(self._normalised(tokens, f"{name}.norm1"), f"{name}.attention")
        tokens = self._node("Add", tokens, self._node("Mul", attended, self._weights[f"{name}.layer_scale1.lambda1"]))
        hidden = self._node("Gelu", self._linear(self._normalised(tokens, f"{name}.norm2"), f"{name}.mlp.fc1"))
        mixed = self._linear(hidden, f"{name}.mlp.fc2")
        return self._node("Add", tokens, self._node("Mul", mixed, self._weights[f"{name}.layer_scale2.lambda1"]))

    def _attention(self, tokens: str, name: str) -> str:
        def by_head(role: str, order: list[int]) -> str:
            shape = np.array([-1, _HEADS, WIDTH // _HEADS], np.int64)
            heads = self._node("Reshape", self._linear(tokens, f"{name}.attention.{role}"), shape)
            return self._node("Transpose", heads, perm=order)

        queries = self._node("Mul", by_head("query", [1, 0, 2]), np.array((WIDTH / _HEADS) ** -0.5, np.float32))
        attention = self._node("Softmax", self._node("MatMul", queries, by_head("key", [1, 2, 0])))
        heads = self._node("Transpose", self._node("MatMul", attention, by_head("value", [1, 0, 2])), perm=[1, 0, 2])
        return self._linear(self._node("Reshape", heads, np.array([-1, WIDTH], np.int64)), f"{name}.output.dense")

    def _linear(self, tokens: str, name: str) -> str:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self._node("Gemm", tokens, weight.reshape(len(weight), -1), bias, transB=1)

    def _normalised(self, tokens: str, name: str) -> str:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self._node("LayerNormalization", tokens, weight, bias, epsilon=1e-6)

    def _node(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"node{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, values: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(values, name))
        return name
