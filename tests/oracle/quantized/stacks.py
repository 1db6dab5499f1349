"""Codecs for all of a layer's experts at once, [expert, output, input].

Their tensors are keyed by what follows "gate_up_proj" or "down_proj" in the name.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from oracle.quantized.codec import Encoded
from oracle.quantized.rounding import Kind
from oracle.quantized.toolkits import modelopt, modelopt_fp8


@dataclass
class TransformersFp8:
    block: tuple[int, int]

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        config = FineGrainedFP8Config(weight_block_size=self.block)
        quantize = Fp8Quantize(SimpleNamespace(quantization_config=config))
        tensors = quantize.convert({"": weight})
        decoded = quantize.reverse_op._dequantize_one(tensors[""], tensors["_scale_inv"])
        return Encoded(tensors, decoded, Kind.FP8)


def modelopt_stacked_nvfp4(weight: Tensor, rng: np.random.Generator) -> Encoded:
    """Calibration never reached the second expert, so its amax is 0."""
    maker = modelopt("nvfp4_tensor").NVFP4QTensor
    global_scales = torch.stack([maker.get_weights_scaling_factor_2(expert) for expert in weight])
    global_scales[1] = 0
    each = global_scales.view(-1, 1, 1)
    scales, _ = maker.get_weights_scaling_factor(weight.float(), 16, each)
    codes, _, _ = maker.quantize(weight.float(), 16, scales, each)
    tensors = {
        "": codes._quantized_data,
        "_weight_scale": scales,
        "_weight_scale_2": global_scales,
        "_input_scale": torch.tensor(0.003),
    }
    decoded = codes.dequantize(scale=scales, double_scale=each, block_sizes={-1: 16})
    return Encoded(tensors, decoded, Kind.CODES)


def modelopt_stacked_fp8(weight: Tensor, rng: np.random.Generator) -> Encoded:
    """One scale serves all the experts."""
    whole = modelopt_fp8(weight, rng)
    tensors = {"" if name == "weight" else f"_{name}": x for name, x in whole.tensors.items()}
    return Encoded(tensors, whole.decoded, whole.kind)
