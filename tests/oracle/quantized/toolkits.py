"""The formats of GPTQModel, AutoAWQ, NVIDIA's Model Optimizer and AMD's Quark."""

import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from oracle.quantized.codec import Encoded, Order, import_alone, in_order, magnitudes, random_bytes
from oracle.quantized.rounding import Kind


def random_words(rng: np.random.Generator, rows: int, columns: int) -> Tensor:
    return random_bytes(rng, rows, 4 * columns).view(torch.int32)


def transposed_scales(weight: Tensor, group: int, bits: int) -> Tensor:
    """F16 [group, row], for random codes and zeros."""
    return (magnitudes(weight, group) * 3 / 2**bits).T.half().contiguous()


@dataclass
class Gptq:
    """A codec. `version` is how the zeros are stored: "gptq" holds each less one."""

    version: str
    group: int
    symmetric: bool = False
    bits: int = 4
    order: Order = in_order

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        maker = import_alone("gptqmodel.quantization.dtype", "gptqmodel.utils.model_dequant")
        rows, columns = weight.shape
        offset, shape = int(self.version == "gptq"), (columns // self.group, rows)
        # A zero point of 0 has no certain meaning in the first version.
        zeros = torch.from_numpy(rng.integers(offset, 2**self.bits, shape, np.int32))
        if self.symmetric:
            zeros.fill_(2 ** (self.bits - 1))
        tensors = {
            "qweight": random_words(rng, columns * self.bits // 32, rows),
            "qzeros": maker.pack_cols(zeros - offset, self.bits, pack_dtype=torch.int32),
            "scales": transposed_scales(weight, self.group, self.bits),
            "g_idx": self.order(rng, columns, self.group),
        }
        with tempfile.NamedTemporaryFile() as file:
            save_file({f"module.{suffix}": x for suffix, x in tensors.items()}, file.name)
            config = {"bits": self.bits, "checkpoint_format": self.version}
            decoded = maker.convert_gptq_file(file.name, torch.float32, config, "cpu")
        return Encoded(tensors, decoded["module.weight"], Kind.CODES)


@dataclass
class Awq:
    """A codec."""

    group: int

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        rows, columns = weight.shape
        codes = random_words(rng, columns, rows // 8)
        zeros = random_words(rng, columns // self.group, rows // 8)
        scales = transposed_scales(weight, self.group, 4)
        maker = import_alone("awq.utils.packing_utils")
        decoded = maker.dequantize_gemm(codes, zeros, scales.float(), 4, self.group).T
        return Encoded({"qweight": codes, "qzeros": zeros, "scales": scales}, decoded, Kind.CODES)


def modelopt(module: str) -> Any:
    package = "modelopt.torch.quantization"
    return import_alone("modelopt", f"{package}.backends.utils", f"{package}.qtensor.{module}")


def modelopt_nvfp4(weight: Tensor, rng: np.random.Generator) -> Encoded:
    codes, scales, global_scale = modelopt("nvfp4_tensor").NVFP4QTensor.quantize(weight.float(), 16)
    tensors = {
        "weight": codes._quantized_data,
        "weight_scale": scales,
        "weight_scale_2": global_scale,
        "input_scale": torch.tensor(0.003),
    }
    decoded = codes.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    return Encoded(tensors, decoded, Kind.CODES)


def modelopt_fp8(weight: Tensor, rng: np.random.Generator) -> Encoded:
    codes, scale = modelopt("fp8_tensor").FP8QTensor.quantize(weight.float())
    tensors = {
        "weight": codes._quantized_data,
        "weight_scale": scale,
        "input_scale": torch.tensor(0.02),
    }
    return Encoded(tensors, codes.dequantize(scale=scale), Kind.FP8)


def quark_mxfp4(weight: Tensor, rng: np.random.Generator) -> Encoded:
    """Quark encodes the scales and decodes the codes."""
    pack = import_alone("quark.torch.quantization.config.type", "quark.torch.utils.pack")
    codes = random_bytes(rng, len(weight), weight.shape[1] // 2)
    scales = (magnitudes(weight, 32) / 3).log2().round().exp2()
    exponents = import_alone("quark.torch.utils.numerics").to_e8m0_uint8(scales)
    values = pack.Pack_fp4("per_group", "fp4").unpack(codes, reorder=True)
    decoded = values * scales.repeat_interleave(32, 1)
    return Encoded({"weight": codes, "weight_scale": exponents}, decoded, Kind.CODES)
