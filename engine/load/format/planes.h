// Decodes the formats that keep codes, scales and zero points in tensors of their own.
#pragma once

#include "engine/load/format/stored.h"

// StoredMatrix's `decode` and `check`.
LooseRow planes_decode(const StoredMatrix *matrix, const RawRow *raw, LooseRow space);
Status planes_check(const StoredMatrix *matrix, const RawRow *raw, Error *error);
