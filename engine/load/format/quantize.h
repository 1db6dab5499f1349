// Quantizes floats while they are loaded. Both layouts have a BF16 scale for each 32 columns, so
// they take 8.5 and 4.5 bits a weight.
#pragma once

#include "engine/load/format/stored.h"
#include "engine/model/precision.h"

Layout quantized_layout(Quantization quantization);

// Quantizes the groups that hold `wanted` of a row's `columns`, to the codes of one of those
// layouts.
void row_quantize(FloatType type, const uint8_t *floats, int columns, Range wanted, Codes codes,
                  LooseRow out);

// Makes a matrix of floats decode to that layout. Any other stays as it is.
void stored_quantize(StoredMatrix *matrix, Quantization quantization);

// Random BF16 weights that keep a row's length near 1. If they are quantized, the codes are random.
// They depend on the matrix's id and the row alone, so every placement gets the same model.
void stored_random(StoredMatrix *matrix, int columns);
