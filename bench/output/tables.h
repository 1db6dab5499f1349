// A benchmark's report as tables, which the terminal and the page both show.
#pragma once

#include "bench/suite/report.h"

enum {
    MAX_COLUMNS = 14
};

// What a chart draws for a row, in the table's unit.
typedef struct {
    double value;
    double low, high; // the spread, if `high` is above 0
    double extra;     // stacked on the value, and paler
    int colour;
} Bar;

typedef struct Row {
    const char *cells[MAX_COLUMNS];
    int count;
    const char *label; // in the chart
    Bar bar;
    struct Row *next;
} Row;

typedef struct Table {
    const char *title;
    const char *caption; // may be NULL
    const char *unit;    // NULL if it has no chart
    unsigned texts;      // a bit for each column that is text; the others are numbers
    bool is_detail;
    Row *rows; // the first has the headings
    struct Table *next;
} Table;

typedef struct {
    const char *summary; // one line
    Table *tables;
    Arena arena; // owns it all
} Document;

// Free its arena.
Document document_of(const Benchmark *benchmark);

// Whether any row has something in this column. One that has not is left out.
bool table_uses_column(const Table *table, int column);

// So that a figure has three digits or more.
static inline int decimals_for(double value) {
    return value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
}

static inline bool table_has_text(const Table *table, int column) {
    return table->texts >> column & 1;
}
