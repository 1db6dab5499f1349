// tessera tune: tries each knob in turn, with the choices before it in place.
#include "bench/kernels/chooser.h"
#include "bench/kernels/workloads.h"
#include "engine/base/log.h"
#include "engine/runtime/tuning.h"

enum {
    MAX_TRIALS = 3
};

typedef struct {
    const char *format; // NULL ends a list
    MatrixKind piece;
    int rows; // unless the knob is a number of rows
} Trial;

#define EXPERT(format)                                                                             \
    { format, MATRIX_GATE_UP, 1 }
#define INPUT(format)                                                                              \
    { format, MATRIX_MIXER_INPUT, MAX_BENCH_ROWS }
#define OUTPUT(format)                                                                             \
    { format, MATRIX_MIXER_OUTPUT, MAX_BENCH_ROWS }

// A knob moves only if that is a gain in each of its trials.
static const Trial trials[KNOB_COUNT][MAX_TRIALS + 1] = {
    [KNOB_BF16_VECTOR_ROWS] = {EXPERT("BF16"), OUTPUT("BF16")},
    [KNOB_INT8_VECTOR_ROWS] = {EXPERT("Q4_K"), EXPERT("Q4_0")},
    [KNOB_INTEGER_ROWS] = {EXPERT("Q4_K"), EXPERT("Q4_0")},
    [KNOB_FP8_ROWS] = {EXPERT("FP8"), OUTPUT("FP8")},
    [KNOB_BYTE_ROWS] = {EXPERT("Q8_0"), OUTPUT("Q8_0")},
    [KNOB_FLOAT_ROWS] = {EXPERT("BF16"), OUTPUT("BF16")},
    [KNOB_BF16_BLOCK] = {INPUT("BF16"), OUTPUT("BF16")},
    [KNOB_INT8_BLOCK] = {INPUT("Q4_K"), OUTPUT("Q4_K"), INPUT("Q4_0")},
    [KNOB_BATCH_BLOCK] = {INPUT("Q4_K"), OUTPUT("Q8_0"), INPUT("FP8")},
    [KNOB_INT16_BLOCK] = {INPUT("Q8_0"), OUTPUT("BF16")},
    [KNOB_PREFETCH] = {EXPERT("Q4_K"), EXPERT("Q8_0")},
    [KNOB_ONEDNN] = {INPUT("BF16"), {"BF16", MATRIX_MIXER_OUTPUT, ONEDNN_ROWS}},
    [KNOB_HUGE_PAGES] = {EXPERT("Q8_0")},
};

typedef struct {
    Microbench *bench;
    Setup setup; // with the choices so far
    Knob knob;
    Trial trial;
    Status status; // of the first timing that failed
    Error *error;
} Tuner;

// After a failure all values take as long, so every default stays.
static double time_value(void *context, int value, int rows) {
    Tuner *tuner = context;
    Setup setup = tuner->setup;
    knob_set(&setup, tuner->knob, value);
    setup.with_onednn &= tuner->knob == KNOB_ONEDNN;
    Load load = matmul_load(&setup, tuner->trial.format,
                            piece_of(&tuner->bench->config, tuner->trial.piece), rows);
    if (knobs[tuner->knob].unit != UNIT_AHEAD && knob_kernel(&setup, tuner->knob))
        load.matmul = knob_kernel(&setup, tuner->knob);
    double seconds = 1;
    if (tuner->status == STATUS_OK)
        tuner->status = microbench_time(tuner->bench, &load, &seconds, tuner->error);
    return seconds;
}

static Choice run_trial(Tuner *tuner, Trial trial, int standard) {
    const Timer timer = {time_value, tuner};
    tuner->trial = trial;
    if (knobs[tuner->knob].unit == UNIT_ROWS)
        return choose_threshold(timer, standard);
    if (knobs[tuner->knob].unit == UNIT_SWITCH)
        return choose_value(timer, standard, &(int){!standard}, 1, trial.rows);
    if (knobs[tuner->knob].unit == UNIT_AHEAD)
        return choose_value(timer, standard, (int[]){0, 512, 1024, 2048, 4096, 8192}, 6,
                            trial.rows);
    const int sizes[] = {standard * 3 / 4, standard * 3 / 2, standard / 2, standard * 2};
    return choose_value(timer, standard, sizes, COUNT_OF(sizes), trial.rows);
}

// A block's size matters only where the engine gives that kernel many rows.
static bool matters(const Tuner *tuner, const Trial *trial) {
    Setup setup = tuner->setup;
    setup.with_onednn = false;
    return knobs[tuner->knob].unit != UNIT_KIB ||
           matmul_load(&setup, trial->format, (MatrixPiece){0}, trial->rows).matmul ==
               knob_kernel(&setup, tuner->knob);
}

// Its value is NO_VALUE if no trial matters.
static Choice choose(Tuner *tuner, int standard) {
    Choice all = {.value = NO_VALUE};
    for (const Trial *trial = trials[tuner->knob]; trial->format && all.value != standard;
         trial++) {
        if (!matters(tuner, trial))
            continue;
        const Choice own = run_trial(tuner, *trial, standard);
        all = all.value == NO_VALUE ? own : choose_for_both(standard, all, own);
    }
    return all;
}

// Why there is nothing to measure, or NULL.
static const char *obstacle(const Tuner *tuner) {
    const Tier *tier = tuner->bench->tier;
    const HostSettings host = probe_settings();
    if (knob_default(tier, tuner->knob) == NO_VALUE)
        return "these kernels have no such choice";
    if (tuner->knob == KNOB_ONEDNN && tier != tier_choose(NULL).tier)
        return "--isa does not cap oneDNN";
    if (tuner->knob == KNOB_HUGE_PAGES &&
        (!*host.huge_pages || strcmp(host.huge_pages, "never") == 0))
        return "Linux has them turned off";
    return NULL;
}

typedef struct {
    const char *obstacle;
    int standard;
    Choice choice;
} Finding;

static void write_padded(Buffer *out, Knob knob, int value) {
    AUTO(buffer_free) Buffer text = {0};
    knob_write_value(&text, knob, value);
    buffer_printf(out, "%9s", text.data);
}

static void write_text(Buffer *out, const Tuning *tuning, const Finding *findings, int threads,
                       const char *path) {
    buffer_printf(out, "%s; kernels: %s, threads: %d\n\n%-34s%9s%9s\n", tuning->cpu,
                  tuning->tier->name, threads, "setting", "default", "chosen");
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        const Finding *finding = &findings[knob];
        buffer_printf(out, "%-34s", knobs[knob].name);
        if (finding->obstacle) {
            buffer_printf(out, "%9s%9s  %s\n", "-", "-", finding->obstacle);
            continue;
        }
        write_padded(out, knob, finding->standard);
        write_padded(out, knob, finding->choice.value);
        if (finding->choice.value != finding->standard)
            buffer_printf(out, "  %.2f times as fast at %d row%s", finding->choice.speedup,
                          finding->choice.rows, finding->choice.rows == 1 ? "" : "s");
        buffer_append_byte(out, '\n');
    }
    buffer_printf(out, "\nSaved to %s\n", path);
}

static void write_json(Buffer *out, const Tuning *tuning, const Finding *findings, int threads,
                       const char *path) {
    buffer_append(out, STR("{\"cpu\": "));
    json_write_string(out, str_from(tuning->cpu));
    buffer_printf(out, ", \"tier\": \"%s\", \"threads\": %d, \"path\": ", tuning->tier->name,
                  threads);
    json_write_string(out, str_from(path));
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        const Finding *finding = &findings[knob];
        buffer_printf(out, "%s\n\"%s\": ", knob > 0 ? "," : ", \"settings\": {", knobs[knob].name);
        if (finding->obstacle) {
            buffer_printf(out, "{\"skipped\": \"%s\"}", finding->obstacle);
            continue;
        }
        buffer_append(out, STR("{\"default\": "));
        knob_write_value(out, knob, finding->standard);
        buffer_append(out, STR(", \"chosen\": "));
        knob_write_value(out, knob, finding->choice.value);
        if (finding->choice.value != finding->standard)
            buffer_printf(out, ", \"speedup\": %.3f, \"rows\": %d", finding->choice.speedup,
                          finding->choice.rows);
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("\n}}\n"));
}

static Status examine(Tuner *tuner, Finding *finding) {
    *finding =
        (Finding){obstacle(tuner), .standard = knob_default(tuner->bench->tier, tuner->knob)};
    if (finding->obstacle)
        return STATUS_OK;
    log_info("measuring %s", knobs[tuner->knob].name);
    finding->choice = choose(tuner, finding->standard);
    if (finding->choice.value == NO_VALUE)
        finding->obstacle = "no large batch takes that kernel";
    if (tuner->status == STATUS_UNSUPPORTED) {
        finding->obstacle = "oneDNN cannot multiply these types here";
        tuner->status = STATUS_OK;
    }
    return tuner->status;
}

Status engine_tune(const MeasureOptions *options, const char *path, Buffer *out, Error *error) {
    AUTO(microbench_close) Microbench *bench = NULL;
    TRY(microbench_open(options, &bench, error));
    TRY(tuning_prepare_save(path, error));
    Tuner tuner = {.bench = bench, .setup = setup_default(bench->tier), .error = error};
    Tuning tuning = tuning_empty(bench->tier);
    Finding findings[KNOB_COUNT];
    for (; tuner.knob < KNOB_COUNT; tuner.knob++) {
        Finding *finding = &findings[tuner.knob];
        TRY(examine(&tuner, finding));
        if (!finding->obstacle && finding->choice.value != finding->standard) {
            tuning.values[tuner.knob] = finding->choice.value;
            knob_set(&tuner.setup, tuner.knob, finding->choice.value);
        }
    }
    TRY(tuning_save(&tuning, path, error));
    tuning_warn_if_hidden(path);
    (options->as_json ? write_json : write_text)(out, &tuning, findings, bench->pool->thread_count,
                                                 path);
    return STATUS_OK;
}
