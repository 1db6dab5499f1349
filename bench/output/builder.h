// Builds a document from top to bottom. Its texts live in the document's arena.
#pragma once

#include "bench/output/tables.h"

typedef struct {
    const Benchmark *benchmark;
    Document document;
    Table *table;
    Row *row;
} Builder;

const char *builder_text(Builder *builder, const char *format, ...) PRINTF_LIKE(2, 3);
const char *spell(Builder *builder, double value);
const char *name_load(Builder *builder, Load load);

// `headings` ends with NULL.
void add_table(Builder *builder, Table form, const char *const *headings);
void add_row(Builder *builder, const char *first_cell);

// NULL, NaN and a count of 0 leave the cell empty.
void add_cell(Builder *builder, const char *cell);
void add_number(Builder *builder, double value);
void add_count(Builder *builder, int count);
void add_percent(Builder *builder, double share);
void add_ratio(Builder *builder, double ratio);

// The tables that have files of their own.
void add_headlines(Builder *builder);
void add_searches(Builder *builder);
void add_projected_steps(Builder *builder);
void add_projected_phases(Builder *builder);
