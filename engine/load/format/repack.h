// From the layout that a format decodes to, to the one that a matrix is packed in. They differ
// where a cut goes through a group, or where two formats share one matrix. No weight changes.
#pragma once

#include "engine/kernel/layout.h"

// Another order of rows or columns. From `first` on, they are runs of `unit`, and each
// [major][minor] of those is stored as [minor][major]. A zeroed Shuffle changes nothing.
typedef struct {
    int first, unit, major, minor;
} Shuffle;

static inline bool shuffle_applies(Shuffle shuffle) {
    return shuffle.major > 1 && shuffle.minor > 1;
}

// Where an index is stored.
size_t shuffle_index(Shuffle shuffle, size_t index);

// How many of the `most` indices from this one on are stored one after another.
int shuffle_run(Shuffle shuffle, size_t index, int most);

// Some columns of each stored row.
typedef struct {
    Range range;
    Shuffle order;
} Columns;

// For those columns alone. A cut through a group repeats its scale.
Layout layout_cut(Layout layout, Columns columns);

// One that holds the rows of both. It is F32 if nothing smaller does.
Layout layout_join(Layout a, Layout b);

// `row` is a whole one in `from`, and `to` was made from that by the functions above. The result
// has only `columns`, and points into `row` or into `space`, which has room for them as F32.
LooseRow row_repack(const Layout *from, LooseRow row, Columns columns, const Layout *to,
                    LooseRow space);
