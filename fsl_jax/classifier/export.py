"""A classifier as one ONNX file, from pixels to probabilities and familiarity. docs/photos.md describes it.

Each function that adds operators to the graph mirrors the code that it names.
"""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from fsl_jax.backbones import VisionTransformer
from fsl_jax.classifier.encoder import Embedder, Encoder
from fsl_jax.classifier.joined import Joined
from fsl_jax.classifier.onnx_graph import IR_VERSION, OPSET, Graph, Value, onnx
from fsl_jax.classifier.onnx_transformer import transformer_features
from fsl_jax.classifier.onnx_views import IN_GRAPH, view
from fsl_jax.classifier.ridge import FAMILIARITY_WEIGHTS, Ridge
from fsl_jax.errors import UserError
from fsl_jax.methods import Cosine, KernelRidge
from fsl_jax.methods.protonet import COSINE_TEMPERATURE
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.runtime.outputs import Name, check_output, write_output
from fsl_jax.runtime.version import __version__

# Protocol Buffers can hold no more.
MOST_BYTES = 2**31 - 1
REJECT_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


def exportable(model: Embedder | None) -> Encoder | Joined:
    if isinstance(model, Joined):
        return model
    if (
        not isinstance(model, Encoder)
        or model.settings.backbone.module is not None
        or not isinstance(model.network.backbone, VisionTransformer)
        or type(model.network.method) not in (KernelRidge, Cosine)
        or model.network.views != "centre"
        or model.settings.data.enlarge_from
    ):
        raise UserError(
            f"{model or 'A classifier of features'} cannot be exported: only a vision transformer with kernel ridge "
            "or cosine can, on one view and one resizing.\nMake the classifier with fsl_jax.fit and its default model."
        )
    return model


def check_files(path: Name, force: bool, inputs: Iterable[Name | None] = ()) -> tuple[AnyPath, AnyPath]:
    """The ONNX file, and the one beside it for runtimes that cannot read metadata, such as onnxruntime-web."""
    return check_output(path, "onnx", force, inputs), check_output(f"{os.fspath(path)}.json", "json", force)


def write(path: Name, model: Encoder | Joined, classes: Sequence[Any], ridge: Ridge, force: bool) -> None:
    """Writes the classifier of a model that is `exportable`."""
    file, beside = check_files(path, force)
    g, parts = Graph(), model.parts if isinstance(model, Joined) else [model]
    first = parts[0]
    queries = _unit_features(g, model)
    logits, familiarity = _ridge_answers(g, queries, ridge)
    if isinstance(method := first.network.method, Cosine):
        logits = g("MatMul", queries, ridge.means.T / (method.temperature or COSINE_TEMPERATURE))
    g("Softmax", logits, axis=1, output="probabilities")
    g("Identity", familiarity, output="familiarity")
    if sum(constant.ByteSize() for constant in g.constants) > 0.99 * MOST_BYTES:
        raise UserError("The ONNX file would pass its format's limit of 2 GB.\nUse fewer supports or classes.")

    value, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    sides = ["height", "width"] if _takes_any_size(first) else [first.network.image_size] * 2
    inputs = [value("pixels", types.UINT8, ["batch", *sides, 3])]
    outputs = [
        value("probabilities", types.FLOAT, ["batch", len(classes)]),
        value("familiarity", types.FLOAT, ["batch"]),
    ]
    exported = onnx.helper.make_model(
        onnx.helper.make_graph(g.nodes, "classifier", inputs, outputs, g.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fsl_jax",
        producer_version=__version__,
    )
    about = _metadata(parts, classes, ridge)
    onnx.helper.set_model_props(exported, {name: json.dumps(x) for name, x in about.items()})
    write_output(file, "onnx", exported.SerializeToString(), force)
    write_output(beside, "json", f"{json.dumps(about, indent=1)}\n".encode(), force)


def _unit_features(g: Graph, model: Encoder | Joined) -> Value:
    if isinstance(model, Joined):
        shares = zip(model.parts, model.shares, strict=True)
        return g("Concat", *(g("Mul", _unit_features(g, part), share**0.5) for part, share in shares), axis=1)
    network, variables, views = model.network, jax.device_get(model.variables), model.weighted_views
    # All views go through the network as one batch, so that the file holds its weights once.
    x = g("Concat", *(view(g, "pixels", resize, network.image_size) for resize in views), axis=0)
    x = transformer_features(g, x, network.image_size, network.backbone, variables["params"]["backbone"])  # type: ignore[arg-type]
    x = g("Einsum", list(views.values()), g("Reshape", x, [len(views), -1, model.width]), equation="v,vbd->bd")
    # The standardiser also divides by one number, which a unit vector does not keep.
    return _unit(g, g("Sub", x, variables["batch_stats"]["standardiser"]["centre"]))


def _takes_any_size(model: Encoder) -> bool:
    data = model.settings.data
    return model.weighted_views.keys() <= IN_GRAPH and data.stored_size == data.image_size


def _unit(g: Graph, x: Value) -> Value:
    return g("Div", x, g("Sqrt", g("Add", g("ReduceSumSquare", x, [1]), 1e-12)))


def _ridge_answers(g: Graph, queries: Value, ridge: Ridge) -> tuple[Value, Value]:
    """`Ridge`, from unit vectors to logits and familiarity."""

    def kernel(others: np.ndarray) -> Value:
        return g("Exp", g("Mul", g("Sub", g("MatMul", queries, others.T), 1.0), float(ridge.sharpness)))

    # Runtimes differ on empty tensors, so a classifier of names alone gets one support that counts for nothing.
    support, weights = (np.pad(x, [(0, int(not len(x))), (0, 0)]) for x in (ridge.support, ridge.weights))
    similarities = g("Mul", kernel(support), float(len(ridge.support) > 0))
    scores = g("MatMul", similarities, weights)
    roots = g("Pow", g("Relu", scores), ridge.powers)
    tops = [g("ReduceMax", x, [1], keepdims=0) for x in (roots, similarities, kernel(ridge.means))]
    parts = [g("Mul", top, weight) for top, weight in zip(tops, FAMILIARITY_WEIGHTS, strict=True)]
    logits = g("Mul", scores, ridge.gains)
    if len(ridge.pile):
        logits = g("Add", logits, g("MatMul", kernel(ridge.pile), ridge.pile_weights))
    return g("Add", logits, g("MatMul", queries, ridge.names.T)) if len(ridge.names) else logits, g("Sum", *parts)


def _metadata(parts: Sequence[Encoder], classes: Sequence[Any], ridge: Ridge) -> dict[str, Any]:
    data, shares = parts[0].settings.data, REJECT_SHARES if ridge.can_reject else ()
    resizing = {"resize": data.resize, "resized_size": data.stored_size, "size": data.image_size}
    thresholds = {str(share): ridge.threshold(share) for share in shares}
    backbone = " and ".join(
        x.pinned or "@".join(filter(None, [x.settings.backbone.name, x.settings.backbone.revision])) for x in parts
    )
    return {"classes": classes, "resizing": resizing, "thresholds": thresholds, "backbone": backbone}
