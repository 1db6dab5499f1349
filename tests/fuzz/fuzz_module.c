// One linear module or stack of experts, from its tensors to packed rows. An input is a config.json
// with two more members. "shape" is the module's, and "tensors" gives [type, shape, items] for what
// follows the module's name. The items are bits, and repeat to fill the tensor.
#include <endian.h>

#include "engine/files/safetensors_index.h"
#include "engine/load/checkpoint/checkpoint.h"
#include "engine/load/format/act_order.h"
#include "engine/load/format/finite.h"
#include "engine/load/format/module.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

#define MODULE "model.layers.0.mlp.experts.gate_up_proj"

enum {
    MAX_ITEMS = 1 << 14,
    MAX_COLUMNS = 512,
};

// Of rank 0 if there are too many sizes or items.
static Shape shape_of(const Json *list, size_t *items) {
    Shape shape = {0};
    *items = 1;
    JSON_FOR_EACH (member, list) {
        int64_t size;
        if (shape.rank == COUNT_OF(shape.sizes) || !json_to_int64(member, &size) || size < 0 ||
            size > MAX_ITEMS || *items * size > MAX_ITEMS) {
            *items = 1;
            return (Shape){0};
        }
        *items *= shape.sizes[shape.rank++] = size;
    }
    return shape;
}

static void add_tensor(const Json *tensor, Buffer *header, Buffer *data) {
    const Json *type = json_first(tensor), *sizes = type ? json_next(type) : NULL;
    const Json *items = sizes ? json_next(sizes) : NULL, *item = NULL;
    const char *dtype = json_string(type).data;
    const size_t size = strstr(dtype, "32") ? 4 : strstr(dtype, "16") ? 2 : 1;
    size_t count;
    const Shape shape = shape_of(sizes, &count);
    buffer_printf(header, ",\"" MODULE "%s\":{\"dtype\":\"%s\",\"shape\":[", json_key(tensor).data,
                  dtype);
    for (int i = 0; i < shape.rank; i++)
        buffer_printf(header, i > 0 ? ",%zu" : "%zu", shape.sizes[i]);
    buffer_printf(header, "],\"data_offsets\":[%zu,%zu]}", data->size, data->size + count * size);
    for (size_t i = 0; i < count; i++) {
        int64_t bits = 0;
        item = item && json_next(item) ? json_next(item) : json_first(items);
        json_to_int64(item, &bits);
        buffer_append(data, (Str){(const char *)&bits, size});
    }
}

static void write_tensors(const Json *tensors) {
    Buffer header = {0}, data = {0}, file = {0};
    buffer_append(&header, STR("{\"__metadata__\":{}"));
    JSON_FOR_EACH (tensor, json_type(tensors) == JSON_OBJECT ? tensors : NULL)
        add_tensor(tensor, &header, &data);
    buffer_append_byte(&header, '}');
    const uint64_t length = htole64(header.size);
    buffer_append(&file, (Str){(const char *)&length, sizeof length});
    buffer_append(&file, buffer_str(&header));
    buffer_append(&file, buffer_str(&data));
    scratch_write(SAFETENSORS_SINGLE_NAME, buffer_str(&file));
    buffer_free(&header);
    buffer_free(&data);
    buffer_free(&file);
}

// A slice gathers each of its columns once, with the weight that it has in the whole row.
static void check_gather(const StoredMatrix *matrix, LooseRow row, ColumnMap *map) {
    const Range range = {matrix->columns / 2 / HALF_BLOCK * HALF_BLOCK, matrix->columns};
    Layout layout = layout_cut(matrix->layout, (Columns){0});
    const int count = act_order_room(matrix->columns, range, &layout);
    uint8_t codes[2 * MAX_COLUMNS];
    GroupBits groups[MAX_COLUMNS];
    const LooseRow out = {codes, groups};
    column_map_gather(map, matrix, range, layout.group, 0, count);
    column_map_apply(map, matrix, row, out);

    float weights[MAX_COLUMNS];
    act_order_expand(map, matrix, row, weights);
    int seen[MAX_COLUMNS + 1] = {0};
    for (int i = 0; i < count; i++) {
        const int k = range.begin + map->inputs[i];
        const Affine affine = layout_affine(&layout, out.groups[i / layout.group]);
        REQUIRE(k == matrix->columns || affine_apply(affine, out.codes[i]) == weights[k]);
        seen[k]++;
    }
    for (int k = 0; k < matrix->columns; k++)
        REQUIRE(seen[k] == (k >= range.begin));
}

static Status read_row(const StoredMatrix *matrix, size_t index, RowReader *reader, ColumnMap *map,
                       Error *error) {
    uint8_t codes[MAX_COLUMNS];
    GroupBits groups[MAX_COLUMNS];
    LooseRow row;
    TRY(reader_load(reader, matrix, index, 1, error));
    const RawRow raw = reader_row(reader, index, (Range){0, matrix->columns});
    TRY(row_decode_checked(matrix, &raw, (LooseRow){codes, groups}, &row, error));
    if (!matrix->has_act_order)
        return STATUS_OK;
    TRY(act_order_sort(matrix, index, map, error));
    check_gather(matrix, row, map);
    return STATUS_OK;
}

// No read may go beyond a tensor, and every refusal names the file, if there is one to blame.
static void check_module(const Checkpoint *checkpoint, Shape shape, size_t rows) {
    StoredMatrix matrix = {0};
    RowReader reader = {0};
    ColumnMap map = {0};
    Error error;
    Status status = stored_from_module(checkpoint->tensors, &checkpoint->scheme, MODULE, shape,
                                       &matrix, &error);
    for (size_t row = 0; row < rows && status == STATUS_OK; row += row % HALF_PANEL ? 1 : 7)
        status = read_row(&matrix, row, &reader, &map, &error);
    REQUIRE(status == STATUS_OK || strstr(error.message, SAFETENSORS_SINGLE_NAME ": the ") ||
            strstr(error.message, "lacks the tensor"));
    reader_free(&reader);
    column_map_free(&map);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Str input = {(const char *)data, size};
    Json *root;
    Error error;
    if (json_parse(input, &root, &error) != STATUS_OK)
        return 0;
    size_t items;
    const Shape shape = shape_of(json_get(root, "shape"), &items);
    const size_t columns = shape.rank >= 2 && items > 0 ? shape.sizes[shape.rank - 1] : 0;
    // The config's reader lets no other width through.
    if (columns > 0 && columns <= MAX_COLUMNS && columns % HALF_BLOCK == 0) {
        scratch_write("config.json", input);
        write_tensors(json_get(root, "tensors"));
        Checkpoint checkpoint;
        if (checkpoint_open(scratch_folder(), NULL, &checkpoint, &error) == STATUS_OK)
            check_module(&checkpoint, shape, items / columns);
        checkpoint_close(&checkpoint);
    }
    json_free(&root);
    return 0;
}
