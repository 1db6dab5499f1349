// The wire format of Protocol Buffers, for writing. Each call appends one field.
#pragma once

#include <string.h>

#include "engine/base/str.h"

enum {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
};

static inline void proto_put_varint(Buffer *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        buffer_append_byte(out, (char)(value | 0x80));
    buffer_append_byte(out, (char)value);
}

static inline void proto_integer(Buffer *out, int field, uint64_t value) {
    proto_put_varint(out, (uint64_t)field << 3 | WIRE_VARINT);
    proto_put_varint(out, value);
}

static inline void proto_fixed64(Buffer *out, int field, uint64_t value) {
    proto_put_varint(out, (uint64_t)field << 3 | WIRE_FIXED64);
    for (int shift = 0; shift < 64; shift += 8)
        buffer_append_byte(out, (char)(value >> shift));
}

static inline void proto_double(Buffer *out, int field, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    proto_fixed64(out, field, bits);
}

static inline void proto_bytes(Buffer *out, int field, Str bytes) {
    proto_put_varint(out, (uint64_t)field << 3 | WIRE_BYTES);
    proto_put_varint(out, bytes.size);
    buffer_append(out, bytes);
}

// Frees `message`.
static inline void proto_message(Buffer *out, int field, Buffer *message) {
    proto_bytes(out, field, buffer_str(message));
    buffer_free(message);
}
