// Tells a linear module's format from its tensors, in a safetensors checkpoint.
#pragma once

#include "engine/load/format/expect.h"
#include "engine/load/format/scheme.h"
#include "engine/load/format/stored.h"

// Whether the checkpoint has weights under that name, in any format.
bool module_exists(const Tensors *tensors, const char *name);

// Whether some format gives a module a tensor with this last part of a name.
bool module_has_suffix(const char *suffix);

// `shape` is [rows][columns], or [experts][rows][columns] for a stack of them.
Status stored_from_module(const Tensors *tensors, const Scheme *scheme, const char *name,
                          Shape shape, StoredMatrix *matrix, Error *error);
