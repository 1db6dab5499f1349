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

INLINE const char *read_group(const PanelReader *reader, const char *at, ScaleType type,
                              OffsetKind offset, Vector shift, Affines *out) {
    Affines group = {0};
    at = read_scales(at, type, reader->outer.scale, group.scale);
    if (offset == OFFSET_ADDED)
        at = read_scales(at, type, reader->outer.offset, group.offset);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const Vector zero = offset == OFFSET_ZERO_POINT
                                ? vector_from_quads(bytes_widen(at + v * LANES))
                                : vector_of(0);
        out->scale[v] = group.scale[v];
        out->offset[v] = vector_fma(group.scale[v], shift - zero, group.offset[v]);
    }
    return offset == OFFSET_ZERO_POINT ? at + PANEL_ROWS : at;
}

INLINE void read_blocks(PanelReader *reader, ScaleType type, OffsetKind offset) {
    const Layout layout = *reader->layout;
    const int halves = layout_halves(&layout), blocks = reader->chunk.blocks;
    const size_t code_bytes = block_code_bytes(layout.codes);
    const Vector shift =
        vector_of((float)(reader->bias - (offset == OFFSET_ZERO_POINT ? 0 : layout.zero)));
    const char *at = reader->at;
    int group_end = reader->group_end;
    unsigned read = reader->groups_read;

    for (int i = 0, column = reader->chunk.column; i < blocks; i++, column += DEPTH_STEP) {
        if (type > SCALE_F32 && column == reader->span_end) {
            at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, reader->outer.scale);
            if (offset == OFFSET_ADDED)
                at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, reader->outer.offset);
            reader->span_end += layout.span;
        }
        for (; group_end < column + DEPTH_STEP; group_end += layout.group)
            at = read_group(reader, at, type, offset, shift,
                            &reader->ring[read++ % COUNT_OF(reader->ring)]);
        reader->chunk.groups[i] = &reader->ring[(read - halves) % COUNT_OF(reader->ring)];
        reader->chunk.codes[i] = at;
        at += code_bytes;
    }
    reader->at = at;
    reader->group_end = group_end;
    reader->groups_read = read;
}

INLINE void read_blocks_of_type(PanelReader *reader, ScaleType type) {
    if (reader->layout->offset == OFFSET_NONE)
        read_blocks(reader, type, OFFSET_NONE);
    else if (reader->layout->offset == OFFSET_ADDED)
        read_blocks(reader, type, OFFSET_ADDED);
    else
        read_blocks(reader, type, OFFSET_ZERO_POINT);
}

bool TIERED(read_chunk)(PanelReader *reader) {
    Chunk *chunk = &reader->chunk;
    chunk->column += chunk->blocks * DEPTH_STEP;
    chunk->blocks = MIN(CHUNK_BLOCKS, (reader->depth - chunk->column) / DEPTH_STEP);
    if (chunk->blocks == 0)
        return false;
    switch (reader->layout->scale) {
    case SCALE_BF16:
        read_blocks_of_type(reader, SCALE_BF16);
        break;
    case SCALE_F16:
        read_blocks_of_type(reader, SCALE_F16);
        break;
    case SCALE_F32:
        read_blocks_of_type(reader, SCALE_F32);
        break;
    case SCALE_E4M3:
        read_blocks_of_type(reader, SCALE_E4M3);
        break;
    case SCALE_E8M0:
        read_blocks_of_type(reader, SCALE_E8M0);
        break;
    case SCALE_INT8:
        read_blocks_of_type(reader, SCALE_INT8);
        break;
    }
    return true;
}
