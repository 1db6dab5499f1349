#include "engine/load/format/act_order.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/load/format/expect.h"

void column_map_free(ColumnMap *map) {
    free(map->sorted);
    free(map->columns);
    free(map->inputs);
    free(map->groups);
    *map = (ColumnMap){0};
}

static int group_count(const StoredMatrix *matrix) {
    return CEIL_DIV(matrix->columns, matrix->layout.group);
}

// Where the sorted columns of a group are. Only the last may be short.
static Range group_range(const StoredMatrix *matrix, int group) {
    const int size = matrix->layout.group;
    return (Range){group * size, MIN((group + 1) * size, matrix->columns)};
}

static size_t line_of(const StoredMatrix *matrix, size_t row) {
    return row / matrix->planes[PLANE_GROUP_INDEX].rows_a_line;
}

// The caller frees the row's g_idx, even on failure.
static Status read_index(const StoredMatrix *matrix, size_t row, int32_t **index, Error *error) {
    const Plane *plane = &matrix->planes[PLANE_GROUP_INDEX];
    *index = mem_alloc(matrix->columns, sizeof **index);
    return tensor_read(plane->tensor, line_of(matrix, row) * plane->line_bytes, plane->line_bytes,
                       *index, error);
}

Status act_order_sort(const StoredMatrix *matrix, size_t row, ColumnMap *map, Error *error) {
    map->sorted = mem_grow(map->sorted, &map->capacities[0], matrix->columns, sizeof *map->sorted);
    AUTO_FREE int *taken = mem_alloc(group_count(matrix), sizeof *taken);
    AUTO_FREE int32_t *index = NULL;
    TRY(read_index(matrix, row, &index, error));
    // A counting sort whose counts are known.
    const StoredTensor *tensor = matrix->planes[PLANE_GROUP_INDEX].tensor;
    const int groups = group_count(matrix);
    bool is_unset = true;
    for (int k = 0; k < matrix->columns && is_unset; k++)
        is_unset = index[k] == -1;
    for (int k = 0; k < matrix->columns; k++) {
        const int group = is_unset ? k / matrix->layout.group : index[k];
        if (group < 0 || group >= groups)
            return REFUSE(tensor, error, STATUS_INVALID,
                          "the tensor %s puts a column in group %d, but there are %d groups; "
                          "download it again",
                          tensor->name, group, groups);
        const Range own = group_range(matrix, group);
        if (taken[group] == range_size(own))
            return REFUSE(tensor, error, STATUS_INVALID,
                          "the tensor %s puts more than %d columns in group %d; download it again",
                          tensor->name, range_size(own), group);
        map->sorted[own.begin + taken[group]++] = (uint16_t)k;
    }
    return STATUS_OK;
}

Status act_order_compare(const StoredMatrix *a, size_t a_row, const StoredMatrix *b, size_t b_row,
                         bool *are_same, Error *error) {
    assert(a->columns == b->columns);
    *are_same = a == b && line_of(a, a_row) == line_of(b, b_row);
    if (*are_same || a->layout.group != b->layout.group)
        return STATUS_OK;
    // Before the download, take the case that needs less memory.
    *are_same = !tensor_has_data(a->planes[PLANE_GROUP_INDEX].tensor) ||
                !tensor_has_data(b->planes[PLANE_GROUP_INDEX].tensor);
    if (*are_same)
        return STATUS_OK;
    AUTO_FREE int32_t *first = NULL, *second = NULL;
    TRY(read_index(a, a_row, &first, error));
    TRY(read_index(b, b_row, &second, error));
    *are_same = memcmp(first, second, a->columns * sizeof *first) == 0;
    return STATUS_OK;
}

int act_order_room(int columns, Range range, Layout *layout) {
    Layout finer = *layout;
    finer.group = MIN(layout->group, DEPTH_STEP);
    const int most = range_size(range) + CEIL_DIV(columns, layout->group) * (finer.group - 1);
    const int room = most - most % finer.group;
    if (layout_panel_bytes(&finer, room) >= layout_panel_bytes(layout, columns))
        return columns;
    *layout = finer;
    return room;
}

// All of it is padding.
static void reset(ColumnMap *map, const StoredMatrix *matrix, int count, int group) {
    const int groups = CEIL_DIV(count, group);
    map->columns = mem_grow(map->columns, &map->capacities[1], count, sizeof *map->columns);
    map->groups = mem_grow(map->groups, &map->capacities[2], groups, sizeof *map->groups);
    map->count = count;
    map->group = group;
    memset(map->columns, 0, count * sizeof *map->columns);
    for (int g = 0; g < groups; g++)
        map->groups[g] = (uint16_t)group_count(matrix);
}

void column_map_fold(ColumnMap *map, const StoredMatrix *matrix, Range range, int group) {
    reset(map, matrix, range_size(range), group);
    memcpy(map->columns, map->sorted + range.begin, map->count * sizeof *map->columns);
    for (int at = 0; at < map->count; at += group)
        map->groups[at / group] = (uint16_t)((range.begin + at) / matrix->layout.group);
}

void column_map_gather(ColumnMap *map, const StoredMatrix *matrix, Range range, int group,
                       int first, int count) {
    reset(map, matrix, count, group);
    map->inputs = mem_grow(map->inputs, &map->capacities[3], count, sizeof *map->inputs);
    for (int i = 0; i < count; i++)
        map->inputs[i] = (uint16_t)range_size(range);
    for (int g = 0, at = first; g < group_count(matrix); g++) {
        const Range own = group_range(matrix, g);
        const int begin = at;
        for (const uint16_t *k = map->sorted + own.begin; k < map->sorted + own.end; k++)
            if (*k >= range.begin && *k < range.end) {
                map->columns[at] = *k;
                map->inputs[at++] = (uint16_t)(*k - range.begin);
            }
        assert(at <= count);
        at = ROUND_UP(at, group);
        for (int packed = begin / group; packed < at / group; packed++)
            map->groups[packed] = (uint16_t)g;
    }
}

void column_map_apply(const ColumnMap *map, const StoredMatrix *matrix, LooseRow row,
                      LooseRow out) {
    const uint16_t *columns = map->columns;
    const int count = map->count, groups = group_count(matrix);
    for (int i = 0; i < count; i += QUAD) { // a store for each code would take twice as long
        uint32_t quad = 0;
        for (int j = 0; j < QUAD; j++)
            quad |= (uint32_t)row.codes[columns[i + j]] << 8 * j;
        memcpy(out.codes + i, &quad, sizeof quad);
    }
    for (int g = 0; g < CEIL_DIV(count, map->group); g++)
        out.groups[g] = map->groups[g] < groups ? row.groups[map->groups[g]] : (GroupBits){0};
}

void act_order_expand(const ColumnMap *map, const StoredMatrix *matrix, LooseRow row, float *out) {
    for (int g = 0; g < group_count(matrix); g++) {
        const Affine affine = layout_affine(&matrix->layout, row.groups[g]);
        const Range own = group_range(matrix, g);
        for (const uint16_t *k = map->sorted + own.begin; k < map->sorted + own.end; k++)
            out[*k] = affine_apply(affine, layout_level(&matrix->layout, row.codes[*k]));
    }
}
