"""The formats of compressed-tensors, written and decoded by that package. Also block FP8."""

from dataclasses import dataclass

import numpy as np
import torch
from compressed_tensors import quantization
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.entrypoints.convert.converters import FP8BlockDequantizer
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch import Tensor
from torch.nn import functional

from oracle.layout import Json
from oracle.quantized.codec import Encoded, Order, import_older
from oracle.quantized.rounding import Kind


def ranges(weight: Tensor, args: quantization.QuantizationArgs) -> tuple[Tensor, Tensor]:
    """The least and the greatest value under each scale."""
    rows, columns = weight.shape
    tile = {"tensor": (rows, columns), "channel": (1, columns), "block": args.block_structure}.get(
        args.strategy, (1, args.group_size)
    )
    low, high = (functional.max_pool2d(x[None], tile, ceil_mode=True)[0] for x in (-weight, weight))
    return (-low[0], high[0]) if args.strategy == "tensor" else (-low, high)


@dataclass
class Compressed:
    """A codec: one of the package's presets, with other `weights` arguments if any are given."""

    format: str
    preset: str
    weights: Json | None = None

    def scheme(self, targets: list[str]) -> quantization.QuantizationScheme:
        scheme = quantization.preset_name_to_scheme(self.preset, targets)
        changed = scheme.weights.model_dump() | {"zp_dtype": None} | (self.weights or {})
        scheme.weights, scheme.format = quantization.QuantizationArgs(**changed), self.format
        return scheme

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        scheme = self.scheme(["Linear"])
        low, high = ranges(weight, scheme.weights)
        state, is_nvfp4 = {"weight": weight}, self.format.startswith("nvfp4")
        if is_nvfp4:
            state["weight_global_scale"] = generate_gparam(low.min().float(), high.max().float())
        state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
            low, high, scheme.weights, state.get("weight_global_scale")
        )
        tensors = BaseCompressor.get_value_from_registry(self.format).compress(state, scheme)
        if is_nvfp4:
            tensors["input_global_scale"] = torch.tensor([300.0])
        elif scheme.input_activations and not scheme.input_activations.dynamic:
            tensors["input_scale"] = torch.tensor([0.03], dtype=weight.dtype)
        kind = Kind.FP8 if self.format == "float-quantized" else Kind.CODES
        return Encoded(tensors, self.decode(tensors, scheme), kind)

    def decode(self, tensors: dict[str, Tensor], scheme: quantization.QuantizationScheme) -> Tensor:
        """The package computes in the type of the scales, so they are widened first."""
        scale = tensors["weight_scale"]
        scale = (decompress_mx_scale(scale) if scale.dtype == torch.uint8 else scale).float()
        if "fp4" not in self.format:
            compressor = BaseCompressor.get_value_from_registry(self.format)
            return compressor.decompress(tensors | {"weight_scale": scale}, scheme)["weight"]
        packed = tensors["weight_packed"]  # its compressor would round these weights to BF16
        codes = unpack_fp4_from_uint8(packed, len(packed), 2 * packed.shape[1], torch.float32)
        global_scale = tensors.get("weight_global_scale")
        return quantization.dequantize(codes, scale, args=scheme.weights, global_scale=global_scale)


@dataclass
class GroupOrdered:
    """A codec for W4A16 with "actorder": "group", which the package dropped in 0.19."""

    group: int
    symmetric: bool
    order: Order

    def arguments(self) -> Json:
        fixed = {"num_bits": 4, "type": "int", "strategy": "group", "actorder": "group"}
        return fixed | {"group_size": self.group, "symmetric": self.symmetric}

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        maker = import_older("compressed_tensors")
        args = maker.quantization.QuantizationArgs(**self.arguments())
        scheme = maker.quantization.QuantizationScheme(targets=["Linear"], weights=args)
        groups = self.order(rng, weight.shape[1], self.group)
        low, high = ranges(weight[:, groups.argsort()], args)
        scale, zero_point = maker.quantization.utils.calculate_qparams(low, high, args)
        state = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero_point}
        compressor = maker.compressors.PackedQuantizationCompressor
        tensors = compressor.compress(state | {"weight_g_idx": groups}, scheme)
        decoded = compressor.decompress(tensors | {"weight_scale": scale.float()}, scheme)
        return Encoded(tensors, decoded["weight"], Kind.CODES)


def group_ordered_config(codecs: dict[str, GroupOrdered]) -> Json:
    groups = {
        f"group_{index}": {"targets": [f"re:.*(?:{pattern})"], "weights": codec.arguments()}
        for index, (pattern, codec) in enumerate(codecs.items())
    }
    whole = import_older("compressed_tensors").quantization.QuantizationConfig(
        config_groups=groups, format="pack-quantized", quantization_status="compressed"
    )
    return whole.model_dump(mode="json")


def config(codecs: dict[str, Compressed]) -> Json:
    """The quantization_config for codecs by their modules' patterns."""
    groups = {
        f"group_{index}": codec.scheme([f"re:.*(?:{pattern})"])
        for index, (pattern, codec) in enumerate(codecs.items())
    }
    (name,) = {codec.format for codec in codecs.values()}
    whole = quantization.QuantizationConfig(
        config_groups=groups, format=name, quantization_status="compressed", ignore=["lm_head"]
    )
    return whole.model_dump(mode="json") | {"sparsity_config": {}, "transform_config": {}}


@dataclass
class BlockFp8:
    """A codec for Qwen's FP8 files, which the package converts from."""

    scale_type: torch.dtype

    def __call__(self, weight: Tensor, rng: np.random.Generator) -> Encoded:
        twin = Compressed("float-quantized", "FP8_BLOCK")(weight.to(self.scale_type), rng).tensors
        tensors = {"weight": twin["weight"], "weight_scale_inv": twin["weight_scale"]}
        named = {f"module.{suffix}": tensor for suffix, tensor in tensors.items()}
        decoded = FP8BlockDequantizer(dtype=torch.float32).process(named)["module.weight"]
        return Encoded(tensors, decoded, Kind.FP8)
