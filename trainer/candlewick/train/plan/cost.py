"""What a step costs in arithmetic and memory, from the config alone."""

import re
import time
from functools import cache

import torch

from candlewick.model.config import MOVES, Architecture, PredictorConfig, TokenizerConfig
from candlewick.model.inputs.levels import CALENDAR_ROWS
from candlewick.model.inputs.moves import CONDITIONS
from candlewick.model.inputs.tails import TAIL_BITS
from candlewick.model.layers import attends_by_products
from candlewick.train.config import StageName, TrainConfig

# Dense bfloat16 TFLOP/s from the makers' data sheets. The first name that matches counts.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989, "A100": 312}
# The CUDA context, library workspaces and communication buffers.
GPU_OVERHEAD_BYTES = 1.5e9


def parameter_count(model: TokenizerConfig | PredictorConfig) -> int:
    """Counts a model's parameters without building it."""
    d = model.d_model
    if isinstance(model, TokenizerConfig):
        blocks, bits = model.n_enc_layers + model.n_dec_layers - 2, model.s1_bits + model.s2_bits
        ends = d * (2 * model.d_in + 2 * bits + model.s1_bits + 3) + bits + model.d_in
        if model.inputs == MOVES:  # it has a head for spreads, and does not learn its last bits
            ends += (d + 1) * (model.d_in - TAIL_BITS)
    else:
        blocks, codes = model.n_layers, _codes(model)
        conditions = CONDITIONS if model.inputs == MOVES else sum(CALENDAR_ROWS.values())
        ends = d * (2 * codes + conditions + 6 * d + 7) + codes
    return blocks * (_block_weights(model) + 6 * d * _attends(model)) + ends


def flops_per_bar(config: TrainConfig, stage: StageName) -> float:
    """Counts the arithmetic of training on one bar.

    That is two for each weight that multiplies it, plus causal attention. Backward costs twice the forward.
    """

    def blocks(model: Architecture, count: int) -> float:
        return count * (2 * _block_weights(model) + 2 * config.window * model.d_model * _attends(model))

    tokenizer, predictor = config.tokenizer.architecture, config.predictor.architecture
    encoder = blocks(tokenizer, tokenizer.n_enc_layers - 1)
    if stage == "tokenizer":
        return 3 * (encoder + 2 * blocks(tokenizer, tokenizer.n_dec_layers - 1))
    heads = 2 * predictor.d_model * (6 * predictor.d_model + _codes(predictor) + config.window)
    return encoder + 3 * (blocks(predictor, predictor.n_layers) + heads)


def hidden_values_per_bar(config: TrainConfig, stage: StageName) -> int:
    """The width of the stage's model times the blocks that a bar passes."""
    model, blocks = _trained_blocks(config, stage)
    return model.d_model * blocks


def activation_bytes(config: TrainConfig, stage: StageName) -> int:
    """Estimates what the backward pass keeps for each window of a micro-batch."""
    dtype = torch.bfloat16 if config.precision == "bf16" else torch.float32
    width = dtype.itemsize
    model, blocks = _trained_blocks(config, stage)
    ends = (
        12 * model.d_model if stage == "tokenizer" else (16 + 8 * width) * model.d_model + 4 * _codes(model)
    )
    block = (16 + 6 * width) * model.d_model + 4 * width * model.ff_dim
    if config.accelerator == "cpu" and attends_by_products(dtype, config.window):
        block += width * model.n_heads * config.window
    kept = block + blocks * 4 * model.d_model if config.activation_checkpointing else blocks * block
    return config.window * (kept + ends)


def memory_bytes(config: TrainConfig, stage: StageName, ranks: int, micro_batch_size: int) -> float:
    """Estimates one rank's peak memory in a stage."""
    model = config.tokenizer.architecture if stage == "tokenizer" else config.predictor.architecture
    weights = 4.0 * parameter_count(model)
    gradients = 0 if config.lora.rank and stage == "predictor" else weights
    # ZeRO also keeps a share of the weights beside the two moments.
    optimizer = 0 if config.offload else 3 * gradients / ranks if config.zero_stage else 2 * gradients
    if config.zero_stage >= 2:
        gradients /= ranks
    if config.zero_stage == 3:
        weights /= ranks
    casts = 2 * parameter_count(model) if config.precision == "bf16" else 0
    overhead = GPU_OVERHEAD_BYTES if config.accelerator == "cuda" else 0
    return (
        weights
        + gradients
        + optimizer
        + casts
        + overhead
        + micro_batch_size * activation_bytes(config, stage)
    )


@cache
def peak_flops(device: torch.device, bf16: bool) -> float:
    """The data sheet's figure for a known card, or else the timed rate of a large matrix product."""
    on_gpu = device.type == "cuda"
    for name, tflops in PEAK_TFLOPS.items():
        if on_gpu and bf16 and re.search(rf"{name}\b", torch.cuda.get_device_name(device)):
            return tflops * 1e12
    size = 4096 if on_gpu else 768
    matrix = torch.ones(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.1:  # the first products wake the threads up
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def _trained_blocks(config: TrainConfig, stage: StageName) -> tuple[Architecture, int]:
    """The tokenizer's decoder counts twice, as it runs on the coarse bits and on all of them."""
    if stage == "predictor":
        return config.predictor.architecture, config.predictor.architecture.n_layers
    tokenizer = config.tokenizer.architecture
    return tokenizer, tokenizer.n_enc_layers + 2 * tokenizer.n_dec_layers - 3


def _block_weights(model: Architecture) -> int:
    return model.d_model * (4 * model.d_model * _attends(model) + 3 * model.ff_dim)


def _attends(model: Architecture) -> bool:
    return isinstance(model, PredictorConfig) or model.inputs != MOVES


def _codes(model: Architecture) -> int:
    return (1 << model.s1_bits) + (1 << model.s2_bits)
