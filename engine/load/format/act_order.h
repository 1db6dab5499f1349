// Activation order: GPTQ's desc_act, and compressed-tensors' "actorder": "group". The quantizer
// has formed its groups from columns that lie all over the row, and g_idx gives each one's group.
// Kernels need a group's columns side by side, so those are sorted by group as they are packed.
#pragma once

#include "engine/load/format/stored.h"

enum {
    MAX_ORDERED_COLUMNS = UINT16_MAX, // their indices have 16 bits, and one more is for padding
};

// What becomes of the order of a matrix's stored columns.
typedef enum {
    ORDER_NONE,     // each group's columns are side by side already
    ORDER_FOLDED,   // it takes a range of the sorted ones, and its input is made in that order
    ORDER_GATHERED, // it sorts a range of the stored ones, and each input is gathered to match
    ORDER_EXPANDED, // they stay where they are, as F32
} OrderUse;

// Where the columns of a packed row come from. A zeroed ColumnMap is empty and ready.
typedef struct {
    uint16_t *sorted;  // the stored columns, by group
    uint16_t *columns; // [count]: stored ones. Padding has any, and a scale or an input of 0
    uint16_t *inputs;  // [count], for a gather: the same within its range, or its size for padding
    uint16_t *groups;  // a stored one for each `group` columns, or their number for padding
    int count, group;
    size_t capacities[4];
} ColumnMap;

void column_map_free(ColumnMap *map);

// Fills `sorted`. In a stack, each expert has its own order, and `row` says which is meant.
Status act_order_sort(const StoredMatrix *matrix, size_t row, ColumnMap *map, Error *error);

// Whether two rows have the same g_idx. It checks neither.
Status act_order_compare(const StoredMatrix *a, size_t a_row, const StoredMatrix *b, size_t b_row,
                         bool *are_same, Error *error);

// How many columns suffice to gather `range` of them, whatever the order. A range has some of
// every group, each padded to the layout's, so that may become smaller.
int act_order_room(int columns, Range range, Layout *layout);

// After the sort, these fill the rest of a map of `count` columns, for ORDER_FOLDED and for
// ORDER_GATHERED. `group` divides the matrix's. All that comes before `first` is padding.
void column_map_fold(ColumnMap *map, const StoredMatrix *matrix, Range range, int group);
void column_map_gather(ColumnMap *map, const StoredMatrix *matrix, Range range, int group,
                       int first, int count);

// From a whole decoded row to one in the same layout, but for the map's size of group.
void column_map_apply(const ColumnMap *map, const StoredMatrix *matrix, LooseRow row, LooseRow out);

// After the sort, from a whole decoded row to its weights, in their stored order.
void act_order_expand(const ColumnMap *map, const StoredMatrix *matrix, LooseRow row, float *out);
