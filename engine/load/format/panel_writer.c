#include "engine/load/format/panel_writer.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/load/format/half_panel.h"

static_assert(sizeof(GroupBits) == 4 * sizeof(uint32_t), "load_words takes one group");

// For panels of [columns][16 rows] items.
PIECE char *put_columns(char *out, int row, Strided rows, Range bytes, size_t size) {
    for (int at = bytes.begin; at < bytes.end; at += 4 * QUAD) {
        Lanes words[4];
        load_words(rows, at, words);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++, out += LINE_BYTES)
            put_items(out, PANEL_ROWS * size, row, &words[i], size, (int)(QUAD / size));
    }
    return out;
}

PIECE char *put_group(char *out, int row, const Layout *layout, const Lanes numbers[4],
                      bool starts_span) {
    const size_t size = scale_size(layout->scale);
    const size_t outer_size = float_size(outer_scale_type(layout->scale));
    const bool is_added = layout->offset == OFFSET_ADDED;
    if (starts_span)
        out = put_numbers(out, row, &numbers[2], outer_size);
    if (starts_span && is_added)
        out = put_numbers(out, row, &numbers[3], outer_size);
    out = layout->scale == SCALE_ODD ? put_odd_scales(out, row, &numbers[0])
                                     : put_numbers(out, row, &numbers[0], size);
    return put_numbers(out, row, &numbers[1],
                       is_added ? size : layout->offset == OFFSET_ZERO_POINT);
}

PIECE void put_blocks(const PanelWriter *writer, Codes codes) {
    const Layout layout = *writer->layout;
    const Strided rows = {writer->rows, writer->stride};
    const int row = writer->held.begin, columns = writer->columns;
    char *out = writer->panel;
    size_t group_at = writer->groups_at;
    for (int column = 0, group = 0, span = 0; column < columns; column += DEPTH_STEP) {
        for (; group < column + DEPTH_STEP; group += layout.group, group_at += sizeof(GroupBits)) {
            const bool starts_span = layout.span > 0 && group == span;
            Lanes numbers[4];
            load_words(rows, group_at, numbers);
            out = put_group(out, row, &layout, numbers, starts_span);
            span += starts_span ? layout.span : 0;
        }
        if (codes == CODES_FP8) {
            out = put_columns(out, row, rows, (Range){column, column + DEPTH_STEP}, 1);
        } else {
            Lanes quads[BLOCK_QUADS];
            load_block(rows, column, quads);
            out = codes_are_indices(codes) ? put_octets(out, row, codes, quads)
                                           : put_quads(out, row, codes, quads);
        }
    }
}

VECTORIZED static void put_half_panel(const PanelWriter *writer) {
    const Codes codes = writer->layout->codes;
    const Strided rows = {writer->rows, writer->stride};
    const Range bytes = {0, (int)writer->code_bytes};
    if (layout_is_float(writer->layout, FLOAT_F16))
        put_columns(writer->panel, writer->held.begin, rows, bytes, 2);
    else if (codes == CODES_NONE) // a pair of BF16 moves as one F32 does
        put_columns(writer->panel, writer->held.begin, rows, bytes, 4);
    else if (codes == CODES_FP8)
        put_blocks(writer, CODES_FP8);
    else if (codes_are_indices(codes))
        put_blocks(writer, codes);
    else if (codes == CODES_2)
        put_blocks(writer, CODES_2);
    else if (codes == CODES_3)
        put_blocks(writer, CODES_3);
    else if (codes == CODES_4)
        put_blocks(writer, CODES_4);
    else if (codes == CODES_5)
        put_blocks(writer, CODES_5);
    else if (codes == CODES_6)
        put_blocks(writer, CODES_6);
    else
        put_blocks(writer, CODES_8);
}

void writer_begin(PanelWriter *writer, const Layout *layout, int columns) {
    const bool is_float = layout->codes == CODES_NONE;
    writer->layout = layout;
    writer->columns = columns;
    writer->code_bytes = columns * (is_float ? float_size(layout->type) : 1);
    writer->group_bytes = is_float ? 0 : CEIL_DIV(columns, layout->group) * sizeof(GroupBits);
    writer->collects = columns % DEPTH_STEP == 0;
    writer->groups_at = ROUND_UP(writer->code_bytes, CACHE_LINE);
    // An odd number of lines, so that the rows fall in different sets of the cache.
    writer->stride = ROUND_UP(writer->groups_at + writer->group_bytes, CACHE_LINE) | CACHE_LINE;
    writer->rows = mem_grow(writer->rows, &writer->capacity, HALF_PANEL * writer->stride, 1);
    writer->held = (Range){0};
}

static LooseRow held_row(const PanelWriter *writer, int row) {
    uint8_t *codes = writer->rows + row % HALF_PANEL * writer->stride;
    return (LooseRow){codes, (GroupBits *)(codes + writer->groups_at)};
}

void writer_put(PanelWriter *writer, char *panel, int row, LooseRow from) {
    if (!writer->collects) {
        panel_put_row(writer->layout, panel, row, writer->columns, from);
        return;
    }
    if (range_size(writer->held) == 0) {
        writer->panel = panel;
        writer->held = (Range){row, row};
    }
    assert(panel == writer->panel && row == writer->held.end);
    const LooseRow copy = held_row(writer, writer->held.end++);
    memcpy(copy.codes, from.codes, writer->code_bytes);
    if (writer->group_bytes > 0)
        memcpy(copy.groups, from.groups, writer->group_bytes);
    if (writer->held.end % HALF_PANEL == 0)
        writer_flush(writer);
}

void writer_flush(PanelWriter *writer) {
    if (range_size(writer->held) == HALF_PANEL)
        put_half_panel(writer);
    else
        for (int row = writer->held.begin; row < writer->held.end; row++)
            panel_put_row(writer->layout, writer->panel, row, writer->columns,
                          held_row(writer, row));
    writer->held = (Range){0};
}

void writer_free(PanelWriter *writer) {
    free(writer->rows);
    *writer = (PanelWriter){0};
}
