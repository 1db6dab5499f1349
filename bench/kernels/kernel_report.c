// tessera bench kernels: a line for each kernel that could take a piece of work, and a column for
// each size of it.
#include "bench/kernels/workloads.h"
#include "engine/base/log.h"
#include "engine/base/median.h"
#include "engine/model/model.h"
#include "numa/probe.h"

enum {
    SPELLS = 3,
    MAX_SIZES = 9,
};

static const char *const usual_formats[] = {"BF16", "FP8", "Q8_0", "Q6_K", "Q4_K", "Q4_0", "MXFP4"};

// Each ends with 0.
static const int matmul_sizes[] = {1, 2, 4, 8, 16, 32, 64, 256, 0};
static const int attention_sizes[] = {1, 8, 32, MAX_QUERIES, 0};
static const int delta_sizes[] = {1, 4, 8, DELTA_CHUNK, 0};

typedef struct {
    Microbench *bench;
    const char *const *formats;
    size_t format_count;
    bool as_json;
    Buffer *out;
    int line_count;

    // The table that is being written.
    const char *work;
    int outputs, columns;
    const int *sizes;
} Report;

typedef struct {
    const Tier *tier;
    const char *kernel;
    Load load;
    double flops_a_row;
    size_t bytes; // that a call reads from memory
    Range taken;  // the sizes for which the engine takes this kernel
} Line;

static void begin_table(Report *report, const char *work, int outputs, int columns,
                        const char *unit, const int *sizes) {
    log_info("measuring %s", work);
    report->work = work;
    report->outputs = outputs;
    report->columns = columns;
    report->sizes = sizes;
    if (report->as_json)
        return;
    buffer_printf(report->out, "\n%s, %d x %d, by %s\n%-8s%-11s%-10s%7s", work, outputs, columns,
                  unit, "format", "tier", "kernel", "GB/s");
    for (; *sizes; sizes++)
        buffer_printf(report->out, sizes == report->sizes ? "%9d" : " %9d", *sizes);
    buffer_append_byte(report->out, '\n');
}

static bool is_taken(const Line *line, int size) {
    return line->taken.begin <= size && size < line->taken.end;
}

// `rates` are calls a second, of all threads together.
static void write_text(const Report *report, const Line *line, const double *rates) {
    Buffer *out = report->out;
    buffer_printf(out, "%-8s%-11s%-10s", line->load.delta ? "F32" : line->load.format,
                  line->tier->name, line->kernel);
    if (line->bytes > 0)
        buffer_printf(out, "%7.1f", 1e-9 * (double)line->bytes * rates[0]);
    else
        buffer_printf(out, "%7s", "-");
    for (int i = 0, size; (size = report->sizes[i]) > 0; i++)
        buffer_printf(out, "%9.1f%c", 1e-9 * line->flops_a_row * size * rates[i],
                      is_taken(line, size) ? '*' : ' ');
    buffer_truncate(out, out->size - (out->data[out->size - 1] == ' '));
    buffer_append_byte(out, '\n');
}

static void write_json(const Report *report, const Line *line, const double *rates) {
    buffer_printf(report->out,
                  "%s\n{\"work\": \"%s\", \"shape\": [%d, %d], \"format\": \"%s\", \"tier\": "
                  "\"%s\", \"kernel\": \"%s\", \"timings\": [",
                  report->line_count > 0 ? "," : "", report->work, report->outputs, report->columns,
                  line->load.delta ? "F32" : line->load.format, line->tier->name, line->kernel);
    for (int i = 0, size; (size = report->sizes[i]) > 0; i++)
        buffer_printf(report->out,
                      "%s{\"rows\": %d, \"flops_per_second\": %.0f, \"bytes_per_second\": %.0f, "
                      "\"default\": %s}",
                      i > 0 ? ", " : "", size, line->flops_a_row * size * rates[i],
                      (double)line->bytes * rates[i], is_taken(line, size) ? "true" : "false");
    buffer_append(report->out, STR("]}"));
}

static Status time_line(Report *report, Line line, Error *error) {
    double rates[MAX_SIZES] = {0};
    for (int i = 0; (line.load.rows = report->sizes[i]) > 0; i++) {
        double seconds[SPELLS];
        for (int spell = 0; spell < SPELLS; spell++)
            TRY(microbench_time(report->bench, &line.load, &seconds[spell], error));
        rates[i] = report->bench->pool->thread_count / median(seconds, SPELLS);
    }
    (report->as_json ? write_json : write_text)(report, &line, rates);
    report->line_count++;
    return STATUS_OK;
}

// The reference tier is too slow to time unless it is all there is.
static bool is_timed(const Report *report, const Tier *tier) {
    return tier == report->bench->tier || (tier->base && tier_includes(report->bench->tier, tier));
}

static Status time_matmuls(Report *report, MatrixPiece piece, const char *format, const Tier *tier,
                           Error *error) {
    const Setup setup = setup_default(tier);
    const Kernels *kernels = &setup.kernels;
    Line line = {.tier = tier, .load = matmul_load(&setup, format, piece, 1)};
    const size_t panels = piece.outputs / PANEL_ROWS;
    line.flops_a_row = 2.0 * piece.outputs * piece.columns;
    line.bytes = panels * layout_panel_bytes(&line.load.layout, piece.columns);

    Matrix usual = {.layout = line.load.layout}, exact = usual;
    matrix_choose_kernels(&usual, kernels, false);
    matrix_choose_kernels(&exact, kernels, true);
    const bool is_float = usual.layout.codes == CODES_NONE;
    const bool rounds = usual.kernel->multiply != exact.kernel->multiply;
    const char *rounded = is_float                                ? "bf16"
                          : usual.kernel == &kernels->codes_int16 ? "wide"
                                                                  : "int8";
    const int switch_at = MIN(usual.most_rows, MAX_BENCH_ROWS) + 1;
    const struct {
        bool exists;
        const char *name;
        const MatmulKernel *kernel;
        Range taken;
    } candidates[] = {
        {true, "fp32", exact.kernel, {0, rounds ? 0 : switch_at}},
        {rounds, rounded, usual.kernel, {0, switch_at}},
        {usual.most_rows < MAX_BENCH_ROWS,
         usual.batch_kernel == &kernels->matmul_int16 ? "int16" : "batch",
         usual.batch_kernel,
         {switch_at, INT32_MAX}},
    };
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        line.kernel = candidates[i].name;
        line.load.matmul = candidates[i].kernel;
        line.taken = candidates[i].taken;
        if (candidates[i].exists)
            TRY(time_line(report, line, error));
    }
    if (!layout_is_float(&usual.layout, FLOAT_BF16) || tier != report->bench->tier)
        return STATUS_OK;
    line.kernel = "onednn";
    line.load.matmul = usual.kernel;
    line.load.with_onednn = true;
    line.bytes = panels * panel_bytes(usual.kernel->input_type, piece.columns);
    line.taken = (Range){0};
    const Status status = time_line(report, line, error);
    if (status == STATUS_UNSUPPORTED)
        log_warning("oneDNN is left out, since it cannot multiply these types here");
    return status == STATUS_UNSUPPORTED ? STATUS_OK : status;
}

static Status time_attention(Report *report, Error *error) {
    const int head_size = report->bench->config.attention.head_size;
    begin_table(report, "attention", PAGE_TOKENS, head_size, "queries", attention_sizes);
    FOR_EACH_TIER (tier) {
        if (!is_timed(report, tier))
            continue;
        const Kernels kernels = setup_default(tier).kernels;
        const struct {
            const char *name;
            void (*kernel)(const AttendArgs *args);
        } forms[] = {{"fp32", kernels.attend}, {"split", kernels.attend_split}};
        for (size_t i = 0; i < COUNT_OF(forms) && forms[i].kernel; i++) {
            const Line line = {tier, forms[i].name, attention_load(&kernels, forms[i].kernel, 1),
                               4.0 * PAGE_TOKENS * head_size,
                               .bytes = 2 * kv_half_bytes(KV_BF16, head_size)};
            TRY(time_line(report, line, error));
        }
    }
    return STATUS_OK;
}

// Every form is credited with the three multiply-adds of the recurrence.
static Status time_delta(Report *report, Error *error) {
    const DeltaConfig *delta = &report->bench->config.delta;
    begin_table(report, "delta rule", delta->key_size, delta->value_size, "tokens", delta_sizes);
    FOR_EACH_TIER (tier) {
        if (!is_timed(report, tier))
            continue;
        const Kernels kernels = setup_default(tier).kernels;
        const struct {
            const char *name;
            void (*kernel)(const DeltaArgs *args);
        } forms[] = {{"recurrent", kernels.delta_recurrent},
                     {"chunked", kernels.delta_chunked},
                     {"split", kernels.delta_split}};
        for (size_t i = 0; i < COUNT_OF(forms) && forms[i].kernel; i++) {
            const Line line = {tier, forms[i].name, delta_load(&kernels, forms[i].kernel, 1),
                               .flops_a_row = 6.0 * delta->key_size * delta->value_size};
            TRY(time_line(report, line, error));
        }
    }
    return STATUS_OK;
}

static Status time_all(Report *report, Error *error) {
    const Microbench *bench = report->bench;
    const HostSettings host = probe_settings();
    if (report->as_json) {
        buffer_append(report->out, STR("{\"cpu\": "));
        json_write_string(report->out, str_from(host.cpu_name));
        buffer_printf(report->out, ", \"threads\": %d, \"kernels\": [", bench->pool->thread_count);
    } else {
        buffer_printf(report->out,
                      "%s; threads: %d\nGFLOP/s of all threads, and GB/s read at the first size. "
                      "* marks the matmul that the engine takes.\n",
                      host.cpu_name, bench->pool->thread_count);
    }
    for (MatrixKind kind = 0; kind < MATRIX_KINDS; kind++) {
        const MatrixPiece piece = piece_of(&bench->config, kind);
        begin_table(report, piece.name, piece.outputs, piece.columns, "rows", matmul_sizes);
        for (size_t i = 0; i < report->format_count; i++)
            FOR_EACH_TIER (tier)
                if (is_timed(report, tier))
                    TRY(time_matmuls(report, piece, report->formats[i], tier, error));
    }
    TRY(time_attention(report, error));
    if (bench->config.delta.value_heads > 0)
        TRY(time_delta(report, error));
    if (report->as_json)
        buffer_append(report->out, STR("\n]}\n"));
    return STATUS_OK;
}

Status engine_bench_kernels(const MeasureOptions *options, const char *const *formats,
                            size_t format_count, Buffer *out, Error *error) {
    for (size_t i = 0; i < format_count; i++)
        TRY(format_layout(formats[i], &(Layout){0}, error));
    Report report = {.formats = format_count > 0 ? formats : usual_formats,
                     .format_count = format_count > 0 ? format_count : COUNT_OF(usual_formats),
                     .as_json = options->as_json,
                     .out = out};
    Status status = microbench_open(options, &report.bench, error);
    if (status == STATUS_OK)
        status = time_all(&report, error);
    microbench_close(&report.bench);
    return status;
}
