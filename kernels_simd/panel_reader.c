#include "kernels_simd/panel_reader.h"

#include "kernels_simd/scales.h"

// Reads what comes before the codes of the block at `column`, in which a group starts.
INLINE const char *read_groups(ScaleCursor *cursor, const char *at, int column, ScaleType type,
                               OffsetKind offset, int halves, Affines *out) {
    if (type > SCALE_F32 && column == cursor->span_end) {
        at = read_outer(cursor, at, type, offset);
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
        SCALE_CASE(layout, SCALE_ODD, body)                                                        \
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
