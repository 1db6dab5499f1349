#include "kernels_simd/panel_reader.h"

// Reads one number for each row, and returns what follows them.
INLINE const char *read_scales(const char *at, ScaleType type, const Vector *outer, Vector *out) {
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++, at += LANES * scale_size(type)) {
        if (type == SCALE_E4M3)
            out[v] = vector_load_fp8(at) * (outer[v] * (float)FP8_FACTOR);
        else if (type == SCALE_E8M0)
            out[v] = (Vector)bytes_shift(bytes_widen(at), 23) * outer[v];
        else if (type == SCALE_INT8)
            out[v] = vector_load_int8((const int8_t *)at) * outer[v];
        else
            out[v] = vector_load_typed((FloatType)type, at, 0);
    }
    return at;
}

INLINE const char *read_group(const ScaleCursor *cursor, const char *at, ScaleType type,
                              OffsetKind offset, Affines *out) {
    Affines group = {0};
    at = read_scales(at, type, cursor->outer.scale, group.scale);
    if (offset == OFFSET_ADDED)
        at = read_scales(at, type, cursor->outer.offset, group.offset);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const Vector zero = offset == OFFSET_ZERO_POINT
                                ? vector_from_quads(bytes_widen(at + v * LANES))
                                : vector_of(0);
        out->scale[v] = group.scale[v];
        out->offset[v] = vector_fma(group.scale[v], cursor->shift - zero, group.offset[v]);
    }
    return offset == OFFSET_ZERO_POINT ? at + PANEL_ROWS : at;
}

// Reads what comes before the codes of the block at `column`, in which a group starts.
INLINE const char *read_groups(ScaleCursor *cursor, const char *at, int column, ScaleType type,
                               OffsetKind offset, int halves, Affines *out) {
    if (type > SCALE_F32 && column == cursor->span_end) {
        at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, cursor->outer.scale);
        if (offset == OFFSET_ADDED)
            at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, cursor->outer.offset);
        cursor->span_end += cursor->layout->span;
    }
    at = read_group(cursor, at, type, offset, out);
    return halves == 2 ? read_group(cursor, at, type, offset, out + 1) : at;
}

// Runs `body` with `type` and `offset` as constant copies of the layout's.
#define WITH_CONSTANT_SCALES(layout, body)                                                         \
    switch ((layout)->scale) {                                                                     \
        SCALE_CASE(layout, SCALE_BF16, body)                                                       \
        SCALE_CASE(layout, SCALE_F16, body)                                                        \
        SCALE_CASE(layout, SCALE_F32, body)                                                        \
        SCALE_CASE(layout, SCALE_E4M3, body)                                                       \
        SCALE_CASE(layout, SCALE_E8M0, body)                                                       \
        SCALE_CASE(layout, SCALE_INT8, body)                                                       \
    }
#define SCALE_CASE(layout, value, body)                                                            \
    case value:                                                                                    \
        if ((layout)->offset == OFFSET_NONE)                                                       \
            SCALE_BODY(value, OFFSET_NONE, body)                                                   \
        else if ((layout)->offset == OFFSET_ADDED)                                                 \
            SCALE_BODY(value, OFFSET_ADDED, body)                                                  \
        else                                                                                       \
            SCALE_BODY(value, OFFSET_ZERO_POINT, body)                                             \
        break;
#define SCALE_BODY(type_value, offset_value, body)                                                 \
    {                                                                                              \
        const ScaleType type = type_value;                                                         \
        const OffsetKind offset = offset_value;                                                    \
        body;                                                                                      \
    }

const char *TIERED(read_block)(ScaleCursor *cursor, Affines groups[2]) {
    const Layout *layout = cursor->layout;
    const char *at = cursor->at;
    if (cursor->column == cursor->group_end) {
        cursor->group_end += MAX(layout->group, DEPTH_STEP);
        WITH_CONSTANT_SCALES(layout, at = read_groups(cursor, at, cursor->column, type, offset,
                                                      layout_halves(layout), groups))
    }
    cursor->column += DEPTH_STEP;
    cursor->at = at + block_code_bytes(layout->codes);
    return at;
}

INLINE void read_blocks(PanelReader *reader, ScaleType type, OffsetKind offset) {
    ScaleCursor *cursor = &reader->cursor;
    const int halves = layout_halves(cursor->layout), blocks = reader->chunk.blocks;
    const int group_step = MAX(cursor->layout->group, DEPTH_STEP);
    const size_t code_bytes = block_code_bytes(cursor->layout->codes);
    const char *at = cursor->at;
    int column = cursor->column, group_end = cursor->group_end;
    unsigned read = reader->groups_read;

    for (int i = 0; i < blocks; i++, column += DEPTH_STEP, at += code_bytes) {
        if (column == group_end) {
            at = read_groups(cursor, at, column, type, offset, halves,
                             &reader->ring[read % COUNT_OF(reader->ring)]);
            read += halves;
            group_end += group_step;
        }
        reader->chunk.groups[i] = &reader->ring[(read - halves) % COUNT_OF(reader->ring)];
        reader->chunk.codes[i] = at;
    }
    cursor->at = at;
    cursor->column = column;
    cursor->group_end = group_end;
    reader->groups_read = read;
}

bool TIERED(read_chunk)(PanelReader *reader) {
    Chunk *chunk = &reader->chunk;
    chunk->column = reader->cursor.column;
    chunk->blocks = MIN(CHUNK_BLOCKS, (reader->depth - chunk->column) / DEPTH_STEP);
    if (chunk->blocks == 0)
        return false;
    chunk->begin = reader->cursor.at;
    WITH_CONSTANT_SCALES(reader->cursor.layout, read_blocks(reader, type, offset))
    chunk->end = reader->cursor.at;
    return true;
}
