// The calls of kernels that a microbenchmark can time, made as the forward pass makes them.
#pragma once

#include "bench/kernels/microbench.h"

// With the kernel that the engine would take for those rows. `format` is one that format_layout
// knows. It and `setup` must outlive the load.
Load matmul_load(const Setup *setup, const char *format, MatrixPiece piece, int rows);

// One page of BF16 KV, and one head's state.
Load attention_load(const Kernels *kernels, void (*attend)(const AttendArgs *), int queries);
Load delta_load(const Kernels *kernels, void (*delta)(const DeltaArgs *), int tokens);
