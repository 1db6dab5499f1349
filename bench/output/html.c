#include <math.h>

#include "bench/output/output.h"
#include "bench/output/tables.h"
#include "engine/base/sizes.h"

// In the charts' own units.
enum {
    CHART_WIDTH = 900,
    LABEL_WIDTH = 200,
    PLOT_WIDTH = 600,
    ROW_HEIGHT = 24,
    BAR_HEIGHT = 16,
};

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>Tessera benchmark</title>\n<style>\n"
    ":root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }\n"
    "body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }\n"
    "h2 { margin: 2rem 0 0.25rem; font-size: 1.2rem; }\n"
    "p { margin: 0.25rem 0 0.75rem; opacity: 0.75; overflow-wrap: anywhere; }\n"
    "details { margin: 0.5rem 0; }\nsummary { cursor: pointer; font-weight: 600; }\n"
    "figure { margin: 0; overflow-x: auto; }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums; }\n"
    "th, td { padding: 0.2rem 0.6rem; border-bottom: 1px solid #8884; text-align: right;"
    " white-space: nowrap; vertical-align: top; }\n"
    ".text { text-align: left; }\n"
    ".text:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 12rem; }\n"
    "svg { display: block; min-width: 40rem; margin-bottom: 0.75rem; font-size: 13px; }\n"
    "text { fill: currentColor; dominant-baseline: middle; }\nline { stroke: currentColor; }\n"
    "</style>\n<h1>Tessera benchmark</h1>\n";

// Paul Tol's "bright" scheme, which colour-blind readers can tell apart.
static const char *const colours[] = {"#4477aa", "#ee6677", "#228833", "#ccbb44",
                                      "#66ccee", "#aa3377", "#bbbbbb"};

static void write_text(Buffer *out, const char *before, const char *text, const char *after) {
    buffer_append(out, str_from(before));
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"')
            buffer_printf(out, "&#%d;", *text);
        else
            buffer_append_byte(out, *text);
    }
    buffer_append(out, str_from(after));
}

static double bar_end(Bar bar) {
    return fmax(bar.value + bar.extra, bar.high);
}

static void write_rectangle(Buffer *out, Bar bar, double from, double width, double opacity) {
    buffer_printf(out,
                  "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\" "
                  "opacity=\"%g\"/>",
                  from, -BAR_HEIGHT / 2, width, BAR_HEIGHT, colours[bar.colour % COUNT_OF(colours)],
                  opacity);
}

static void write_bar(Buffer *out, const Row *row, int index, double scale, const char *unit) {
    const Bar bar = row->bar;
    const double total = bar.value + bar.extra;
    buffer_printf(out, "<g transform=\"translate(%d %d)\">", LABEL_WIDTH,
                  index * ROW_HEIGHT + ROW_HEIGHT / 2);
    write_text(out, "<text x=\"-8\" text-anchor=\"end\">", row->label, "</text>");
    write_rectangle(out, bar, 0, bar.value * scale, 1);
    if (bar.extra > 0)
        write_rectangle(out, bar, bar.value * scale, bar.extra * scale, 0.35);
    if (bar.high > bar.low)
        buffer_printf(out, "<line x1=\"%.1f\" x2=\"%.1f\"/>", bar.low * scale, bar.high * scale);
    buffer_printf(out, "<text x=\"%.1f\">%.*f %s</text></g>\n", bar_end(bar) * scale + 6,
                  decimals_for(total), total, unit);
}

static void write_chart(Buffer *out, const Table *table) {
    double longest = 0;
    int count = 0, index = 0;
    for (const Row *row = table->rows->next; row; row = row->next, count++)
        longest = fmax(longest, bar_end(row->bar));
    buffer_printf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" ", CHART_WIDTH, count * ROW_HEIGHT);
    write_text(out, "aria-label=\"", table->title, "\">\n");
    for (const Row *row = table->rows->next; row; row = row->next)
        write_bar(out, row, index++, longest > 0 ? PLOT_WIDTH / longest : 0, table->unit);
    buffer_append(out, STR("</svg>\n"));
}

static void write_row(Buffer *out, const Table *table, const Row *row) {
    const char *tag = row == table->rows ? "th" : "td";
    buffer_append(out, STR("<tr>"));
    for (int column = 0; column < row->count; column++) {
        if (!table_uses_column(table, column))
            continue;
        buffer_printf(out, "<%s%s>", tag, table_has_text(table, column) ? " class=\"text\"" : "");
        write_text(out, "", row->cells[column], "");
        buffer_printf(out, "</%s>", tag);
    }
    buffer_append(out, STR("</tr>\n"));
}

static void write_section(Buffer *out, const Table *table, bool has_repeats) {
    if (table->is_detail)
        write_text(out, "<details><summary>", table->title, "</summary>\n");
    else
        write_text(out, "<section><h2>", table->title, "</h2>\n");
    if (table->caption)
        write_text(out, "<p>", table->caption, "</p>\n");
    if (table->unit && !table->is_detail && has_repeats)
        buffer_append(out, STR("<p>A bar is the median, and its line spans the repeats.</p>\n"));
    buffer_append(out, STR("<figure>"));
    if (table->unit)
        write_chart(out, table);
    buffer_append(out, STR("<table>\n"));
    for (const Row *row = table->rows; row; row = row->next)
        write_row(out, table, row);
    buffer_printf(out, "</table></figure></%s>\n", table->is_detail ? "details" : "section");
}

void output_html(const Benchmark *benchmark, Buffer *out) {
    Document document = document_of(benchmark);
    buffer_append(out, str_from(head));
    write_text(out, "<p>", document.summary, "</p>\n");
    bool in_details = false;
    for (const Table *table = document.tables; table; table = table->next) {
        if (table->is_detail && !in_details)
            buffer_printf(out, "<h2>%s</h2>\n<p>The pale part of a bar is waiting.</p>\n",
                          benchmark->is_projected ? "Projected phases" : "Profile");
        in_details = table->is_detail;
        write_section(out, table, !benchmark->is_projected);
    }
    buffer_append(out, STR("</html>\n"));
    arena_free(&document.arena);
}
