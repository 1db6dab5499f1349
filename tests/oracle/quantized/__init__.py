"""Tiny quantized checkpoints, and what transformers makes of their decoded weights."""
