// Checks of a tensor's presence, type and shape, whose errors name it and its file.
#pragma once

#include "engine/files/tensors.h"
#include "engine/kernel/floats.h"

typedef struct {
    int rank;
    size_t sizes[3];
} Shape;

// Puts the path of the tensor's file in front of the message.
void error_name_file(Error *error, const StoredTensor *tensor);

// As FAIL, for a fault of that tensor.
#define REFUSE(tensor, error, status, ...)                                                         \
    (error_set(error, __VA_ARGS__), error_name_file(error, tensor), (status))

bool dtype_is(const StoredTensor *tensor, const char *dtype);

// False unless it is BF16, F16 or F32.
bool dtype_is_float(const StoredTensor *tensor, FloatType *type);

// Dimensions of 1 do not count, since makers differ on them.
bool shape_is(const StoredTensor *tensor, Shape shape);

Status expect_shape(const StoredTensor *tensor, Shape shape, Error *error);
Status expect_float(const StoredTensor *tensor, FloatType *type, Error *error);

// These always fail. `wanted` lists the types that would do.
Status refuse_missing(const char *module, const char *suffix, Error *error);
Status refuse_dtype(const StoredTensor *tensor, const char *wanted, Error *error);
