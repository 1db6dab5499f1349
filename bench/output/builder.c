#include "bench/output/builder.h"

#include <assert.h>
#include <math.h>

const char *builder_text(Builder *builder, const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, format, arguments);
    va_end(arguments);
    return arena_copy(&builder->document.arena, str_from(line.message)).data;
}

void add_cell(Builder *builder, const char *cell) {
    assert(builder->row->count < MAX_COLUMNS);
    builder->row->cells[builder->row->count++] = cell ? cell : "";
}

const char *spell(Builder *builder, double value) {
    return builder_text(builder, "%.*f", decimals_for(value), value);
}

void add_number(Builder *builder, double value) {
    add_cell(builder, isfinite(value) ? spell(builder, value) : NULL);
}

void add_count(Builder *builder, int count) {
    add_cell(builder, count > 0 ? builder_text(builder, "%d", count) : NULL);
}

void add_percent(Builder *builder, double share) {
    add_cell(builder, isfinite(share) ? builder_text(builder, "%.1f%%", 100 * share) : NULL);
}

void add_ratio(Builder *builder, double ratio) {
    add_cell(builder, isfinite(ratio) ? builder_text(builder, "%.2fx", ratio) : NULL);
}

void add_row(Builder *builder, const char *first_cell) {
    Row *row = arena_alloc(&builder->document.arena, 1, sizeof *row);
    *(builder->row ? &builder->row->next : &builder->table->rows) = row;
    builder->row = row;
    row->label = first_cell;
    add_cell(builder, first_cell);
}

void add_table(Builder *builder, Table form, const char *const *headings) {
    Table *table = arena_alloc(&builder->document.arena, 1, sizeof *table);
    *table = form;
    *(builder->table ? &builder->table->next : &builder->document.tables) = table;
    builder->table = table;
    builder->row = NULL;
    add_row(builder, *headings);
    while (*++headings)
        add_cell(builder, *headings);
}

const char *name_load(Builder *builder, Load load) {
    return builder_text(builder, "%d x %d%s", load.concurrency, load.input_len,
                        rate_words(load).text);
}

bool table_uses_column(const Table *table, int column) {
    for (const Row *row = table->rows->next; row; row = row->next)
        if (*row->cells[column])
            return true;
    return false;
}
