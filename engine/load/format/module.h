// Tells a linear module's format from its tensors, in a safetensors checkpoint.
#pragma once

#include "engine/load/format/expect.h"
#include "engine/load/format/scheme.h"
#include "engine/load/format/stored.h"

// `shape` is [rows][columns], or [experts][rows][columns] for a stack of them.
Status stored_from_module(const Tensors *tensors, const Scheme *scheme, const char *name,
                          Shape shape, StoredMatrix *matrix, Error *error);
