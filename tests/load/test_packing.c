// The fast ways into a panel write the same bytes as decoding each row, and panel_put_row.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/files/tensor_file.h"
#include "engine/load/format/block_packers.h"
#include "engine/load/format/finite.h"
#include "engine/load/format/panel_writer.h"
#include "engine/load/format/single.h"
#include "tests/kernel/random_panels.h"
#include "tests/unit.h"

enum {
    COLUMNS = 1536,
    PANELS = 3,
};

static void fill(void *bytes, size_t count, int limit, Random *random) {
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_below(random, limit);
}

static void check_writer(const Layout *layout, int columns, Range rows, PanelWriter *writer) {
    Random random = {columns};
    const size_t bytes = layout_panel_bytes(layout, columns);
    char *expected = mem_alloc(PANELS, bytes), *actual = mem_alloc(PANELS, bytes);
    uint8_t codes[COLUMNS * sizeof(float)];
    GroupBits groups[COLUMNS / HALF_BLOCK];
    const bool is_integer = layout->codes != CODES_NONE && layout->codes != CODES_FP8;
    writer_begin(writer, layout, columns);
    for (int row = rows.begin; row < rows.end; row++) {
        const int limit = !is_integer || codes_are_indices(layout->codes) ? 256
                          : layout->codes <= CODES_4 ? 4 << (layout->codes - CODES_2)
                                                     : layout->top + 1;
        fill(codes, sizeof codes, limit, &random);
        for (int k = 1; codes_are_indices(layout->codes) && k < columns; k += 2)
            codes[k] &= (codebook_of(layout->codes).size - 1) >> 8; // the high byte of an index
        fill(groups, sizeof groups, 256, &random);
        for (size_t g = 0; layout->scale == SCALE_ODD && g < COUNT_OF(groups); g++)
            groups[g].scale &= 15;
        for (int g = 0; layout->span > 0 && g < columns / layout->group; g++) {
            const GroupBits *first = &groups[g - g % (layout->span / layout->group)];
            groups[g].outer_scale = first->outer_scale;
            groups[g].outer_offset = first->outer_offset;
        }
        const size_t at = row / PANEL_ROWS * bytes;
        panel_put_row(layout, expected + at, row % PANEL_ROWS, columns, (LooseRow){codes, groups});
        writer_put(writer, actual + at, row % PANEL_ROWS, (LooseRow){codes, groups});
    }
    writer_flush(writer);
    assert_memory_equal(actual, expected, PANELS * bytes);
    free(expected);
    free(actual);
}

TEST(the_writer_packs_every_layout_as_single_rows_do) {
    PanelWriter writer = {0};
    for (size_t i = 0; i < 3 + COUNT_OF(sample_layouts); i++) {
        const Layout layout = i < 3 ? float_layout((FloatType)i) : sample_layouts[i - 3];
        check_writer(&layout, 32, (Range){0, PANELS * PANEL_ROWS}, &writer);
        check_writer(&layout, 48, (Range){0, PANEL_ROWS}, &writer);
        check_writer(&layout, COLUMNS, (Range){3, 37}, &writer);
    }
    writer_free(&writer);
}

typedef struct {
    const char *name;
    int columns, bytes;
    int halves_at, halves; // its numbers in F16
} BlockFacts;

static const BlockFacts types[] = {
    {"Q8_0", 32, 34, 0, 1},    {"Q4_0", 32, 18, 0, 1},   {"IQ4_NL", 32, 18, 0, 1},
    {"Q4_K", 256, 144, 0, 2},  {"Q5_K", 256, 176, 0, 2}, {"Q6_K", 256, 210, 208, 1},
    {"IQ3_S", 256, 110, 0, 1},
};

// A panel's stored rows, with finite scales.
typedef struct {
    StoredTensor tensor;
    StoredMatrix matrix;
    uint8_t *data;
    size_t row_bytes;
} Blocks;

static void blocks_create(Blocks *blocks, const BlockFacts *type) {
    static const TensorFile file = {.path = "file"};
    blocks->row_bytes = (size_t)COLUMNS / type->columns * type->bytes;
    const size_t bytes = PANEL_ROWS * blocks->row_bytes;
    blocks->tensor =
        (StoredTensor){"w", type->name, 2, {PANEL_ROWS, COLUMNS}, bytes, .file = &file};
    blocks->matrix = (StoredMatrix){0};
    assert_ok(stored_from_tensor(&blocks->tensor, (Shape){2, {PANEL_ROWS, COLUMNS}},
                                 &blocks->matrix, &error));
    blocks->data = mem_alloc(bytes, 1);
    fill(blocks->data, bytes, 256, &(Random){bytes});
    for (size_t at = type->halves_at + 1; at < bytes; at += type->bytes)
        for (size_t i = at; i < at + 2 * (size_t)type->halves; i += 2)
            blocks->data[i] ^= (blocks->data[i] & 0x7C) == 0x7C ? 4 : 0;
}

static bool pack(const Blocks *blocks, Columns columns, char *panel) {
    const StoredMatrix *matrix = &blocks->matrix;
    const BlockPacker *packer = block_packer_find(matrix, columns, &matrix->layout);
    assert_non_null(packer);
    return block_packer_run(packer, matrix, blocks->data, columns, panel, 0) &&
           block_packer_run(packer, matrix, blocks->data + HALF_PANEL * blocks->row_bytes, columns,
                            panel, HALF_PANEL);
}

static void check_packer(const Blocks *blocks, Columns columns) {
    const Layout *layout = &blocks->matrix.layout;
    const size_t bytes = layout_panel_bytes(layout, range_size(columns.range));
    char *expected = mem_alloc(bytes, 1), *actual = mem_alloc(bytes, 1);
    uint8_t codes[2][COLUMNS];
    GroupBits groups[2][COLUMNS / HALF_BLOCK];
    for (int row = 0; row < PANEL_ROWS; row++) {
        const RawRow raw = {{blocks->data + row * blocks->row_bytes}, row, {0, COLUMNS}};
        LooseRow loose;
        assert_ok(row_decode_checked(&blocks->matrix, &raw, (LooseRow){codes[0], groups[0]}, &loose,
                                     &error));
        panel_put_row(layout, expected, row, range_size(columns.range),
                      row_repack(layout, loose, columns, layout, (LooseRow){codes[1], groups[1]}));
    }
    assert_true(pack(blocks, columns, actual));
    assert_memory_equal(actual, expected, bytes);
    free(expected);
    free(actual);
}

TEST(blocks_are_packed_as_their_decoded_rows_are) {
    for (const BlockFacts *type = types; type < types + COUNT_OF(types); type++) {
        Blocks blocks;
        blocks_create(&blocks, type);
        check_packer(&blocks, (Columns){.range = {0, COLUMNS}});
        check_packer(&blocks, (Columns){.range = {512, 1024}});
        check_packer(&blocks, (Columns){{256, COLUMNS}, {.unit = 256, .major = 3, .minor = 2}});
        free(blocks.data);
    }
}

TEST(a_cut_through_a_block_gets_no_packer) {
    for (const BlockFacts *type = types; type < types + COUNT_OF(types); type++) {
        Blocks blocks;
        blocks_create(&blocks, type);
        const int half = type->columns / 2;
        const Columns cuts[] = {{.range = {0, half}},
                                {.range = {half, COLUMNS}},
                                {{0, COLUMNS}, {.unit = half, .major = 3, .minor = 2}}};
        for (const Columns *cut = cuts; cut < cuts + COUNT_OF(cuts); cut++) {
            const Layout layout = layout_cut(blocks.matrix.layout, *cut);
            assert_null(block_packer_find(&blocks.matrix, *cut, &layout));
        }
        free(blocks.data);
    }
}

TEST(a_packer_sees_a_scale_that_is_not_finite_in_any_row) {
    for (const BlockFacts *type = types; type < types + COUNT_OF(types); type++) {
        Blocks blocks;
        blocks_create(&blocks, type);
        char *panel = mem_alloc(layout_panel_bytes(&blocks.matrix.layout, COLUMNS), 1);
        for (size_t i = 0; i < (size_t)PANEL_ROWS * type->halves; i++) {
            uint8_t *high = blocks.data + i % PANEL_ROWS * blocks.row_bytes + i % 6 * type->bytes +
                            type->halves_at + i / PANEL_ROWS * 2 + 1;
            const uint8_t finite = *high;
            *high |= 0x7C;
            assert_false(pack(&blocks, (Columns){.range = {0, COLUMNS}}, panel));
            *high = finite;
        }
        free(panel);
        free(blocks.data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_writer_packs_every_layout_as_single_rows_do),
        cmocka_unit_test(blocks_are_packed_as_their_decoded_rows_are),
        cmocka_unit_test(a_cut_through_a_block_gets_no_packer),
        cmocka_unit_test(a_packer_sees_a_scale_that_is_not_finite_in_any_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
