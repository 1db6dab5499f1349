// Does what panel_put_row does, but several times as fast: it collects half a panel of rows, and
// transposes them together.
#pragma once

#include "engine/kernel/layout.h"

// One thread's. A zeroed PanelWriter is empty and ready.
typedef struct {
    const Layout *layout;
    int columns;
    size_t code_bytes, group_bytes; // of a row
    bool collects;                  // or else rows go in one by one

    uint8_t *rows; // [HALF_PANEL][stride]: each has its codes, and its groups from `groups_at` on
    size_t capacity, stride, groups_at;
    char *panel;
    Range held; // the rows of `panel` that are waiting
} PanelWriter;

void writer_begin(PanelWriter *writer, const Layout *layout, int columns);

// Copies the row. Rows come in order, and the panel has them all after writer_flush.
void writer_put(PanelWriter *writer, char *panel, int row, LooseRow from);
void writer_flush(PanelWriter *writer);

void writer_free(PanelWriter *writer);
