#include <string.h>

#include "bench/output/output.h"
#include "bench/output/tables.h"
#include "engine/base/sizes.h"

static void write_table(const Table *table, Buffer *out) {
    int widths[MAX_COLUMNS] = {0};
    for (int column = 0; column < table->rows->count; column++)
        if (table_uses_column(table, column))
            for (const Row *row = table->rows; row; row = row->next)
                widths[column] = MAX(widths[column], (int)strlen(row->cells[column]));

    buffer_printf(out, "\n%s\n", table->title);
    if (table->caption)
        buffer_printf(out, "%s\n", table->caption);
    for (const Row *row = table->rows; row; row = row->next) {
        for (int column = 0; column < row->count; column++)
            if (widths[column] > 0)
                buffer_printf(out, table_has_text(table, column) ? "  %-*s" : "  %*s",
                              widths[column], row->cells[column]);
        while (str_ends_with(buffer_str(out), STR(" ")))
            buffer_truncate(out, out->size - 1);
        buffer_append_byte(out, '\n');
    }
}

void output_text(const Benchmark *benchmark, Buffer *out) {
    Document document = document_of(benchmark);
    buffer_printf(out, "%s\n", document.summary);
    for (const Table *table = document.tables; table; table = table->next)
        write_table(table, out);
    arena_free(&document.arena);
}
