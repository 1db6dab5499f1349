#include "engine/load/weights/summary.h"

#include "engine/base/log.h"
#include "engine/base/str.h"
#include "engine/load/format/quantize.h"

enum {
    MAX_FORMATS = 48 // more than there are
};

// The matrices that one of the two flags is for. Sizes are in bytes.
typedef struct {
    const char *name, *flag;
    struct {
        const char *name;
        double bytes;
    } formats[MAX_FORMATS];
    double saved[2], saved_a_token[2]; // by int8, and by int4
} MatrixClass;

static void count_format(MatrixClass *kind, const char *name, double bytes) {
    int i = 0;
    while (i < MAX_FORMATS - 1 && kind->formats[i].name && strcmp(kind->formats[i].name, name) != 0)
        i++;
    kind->formats[i].name = name;
    kind->formats[i].bytes += bytes;
}

static void count_source(MatrixClass *kind, const MatrixSource *source, double reads) {
    const Matrix *matrix = source->matrix;
    const double panels = matrix_panels(matrix), bytes = panels * (double)matrix->panel_bytes;
    for (const StoredRows *piece = source->pieces; piece < source->pieces + MAX_PIECES; piece++)
        if (piece->rows > 0)
            count_format(kind, piece->weights->matrix.format, bytes * piece->rows / matrix->rows);

    for (int i = 0; i < 2 && source->pieces->weights->matrix.layout.codes == CODES_NONE; i++) {
        const Layout smaller =
            quantized_layout(i == 0 ? QUANTIZE_INT8 : source->pieces->weights->coarsest);
        const double saved = bytes - panels * (double)layout_panel_bytes(&smaller, matrix->columns);
        kind->saved[i] += saved;
        kind->saved_a_token[i] += reads * saved;
    }
}

static void write_size(Buffer *out, double bytes) {
    const bool is_small = bytes < 0x1p30;
    buffer_printf(out, is_small ? "%.1f MiB" : "%.2f GiB", bytes / (is_small ? 0x1p20 : 0x1p30));
}

static void log_kind(const MatrixClass *kind, double read_a_token) {
    AUTO(buffer_free) Buffer line = {0};
    buffer_printf(&line, "%s:", kind->name);
    for (int i = 0; i < MAX_FORMATS && kind->formats[i].name; i++) {
        buffer_printf(&line, "%s %s ", i > 0 ? "," : "", kind->formats[i].name);
        write_size(&line, kind->formats[i].bytes);
    }
    if (kind->saved_a_token[0] > 0.01 * read_a_token) {
        buffer_printf(&line, "; %s int8 would save ", kind->flag);
        write_size(&line, kind->saved[0]);
        buffer_printf(&line, " and %.0f%% of the bytes read for a token, and int4 ",
                      100 * kind->saved_a_token[0] / read_a_token);
        write_size(&line, kind->saved[1]);
        buffer_printf(&line, " and %.0f%%", 100 * kind->saved_a_token[1] / read_a_token);
    }
    if (kind->formats->name)
        log_info("%s", line.data);
}

// Of one row as it is stored, for the matrix's columns.
static double stored_row_bytes(const StoredMatrix *stored, const Matrix *matrix) {
    double bytes = 0;
    for (const Plane *plane = stored->planes; plane < stored->planes + PLANE_COUNT; plane++)
        if (plane->tensor)
            bytes += (double)plane->line_bytes / plane->rows_a_line;
    return bytes * matrix->columns / stored->columns;
}

// Some formats have no layout of their own size, and two that share a matrix may need a wider one.
static void log_widened(const Sources *sources, const Model *model) {
    MatrixClass in_file = {0}, packed = {0};
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const MatrixSource *source = &sources->matrices[i];
        const Matrix *matrix = source->matrix;
        if (source->model != model || matrix->device_stream || source->role == ROLE_DRAFT_HEAD)
            continue;
        const double row_bytes = (double)matrix->panel_bytes / PANEL_ROWS * matrix->columns /
                                 panel_depth(matrix->columns);
        for (const StoredRows *piece = source->pieces;
             piece < source->pieces + MAX_PIECES && piece->rows > 0; piece++) {
            const StoredMatrix *stored = &piece->weights->matrix;
            const double stored_bytes = stored_row_bytes(stored, matrix);
            if (stored_bytes > 0 && row_bytes > 1.25 * stored_bytes) {
                count_format(&in_file, stored->format, stored_bytes * piece->rows);
                count_format(&packed, stored->format, row_bytes * piece->rows);
            }
        }
    }
    AUTO(buffer_free) Buffer line = {0};
    for (int i = 0; i < MAX_FORMATS && packed.formats[i].name; i++) {
        buffer_printf(&line, "%s %s from ", i > 0 ? "," : "", packed.formats[i].name);
        write_size(&line, in_file.formats[i].bytes);
        buffer_append(&line, STR(" to "));
        write_size(&line, packed.formats[i].bytes);
    }
    if (line.size > 0)
        log_info("some weights are wider in memory than in the file:%s", line.data);
}

void summary_log(const Sources *sources, const Model *model) {
    const FfnConfig *config = &model->config.ffn;
    MatrixClass ffn = {.name = "feed-forward weights", .flag = "--quantization"};
    MatrixClass dense = {.name = "projections and head", .flag = "--dense-quantization"};
    double read_a_token = 0;
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const MatrixSource *source = &sources->matrices[i];
        const Role role = source->role;
        if (source->model != model || role == ROLE_EMBEDDING || source->only_drafts ||
            source->matrix->device_stream)
            continue;
        const double reads =
            role == ROLE_EXPERT ? (double)config->active_experts / config->experts : 1;
        read_a_token += reads * matrix_panels(source->matrix) * (double)source->matrix->panel_bytes;
        if (role == ROLE_FFN || role == ROLE_EXPERT)
            count_source(&ffn, source, reads);
        if (role == ROLE_DENSE || role == ROLE_HEAD || role == ROLE_TIED_HEAD)
            count_source(&dense, source, reads);
    }
    log_kind(&ffn, read_a_token);
    log_kind(&dense, read_a_token);
    log_widened(sources, model);
}
