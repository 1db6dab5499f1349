// tessera tune: tries each knob in turn, with the choices before it in place.
#include "engine/base/log.h"
#include "engine/tune/chooser.h"
#include "engine/tune/tuning.h"
#include "engine/tune/workloads.h"

typedef struct {
    const char *format; // NULL if there is no second trial
    MatrixKind piece;
    int rows; // unless the knob is a number of rows
} Trial;

// A knob moves only if that is a gain in each of its trials.
static const Trial trials[KNOB_COUNT][2] = {
    [KNOB_BF16_VECTOR_ROWS] = {{"BF16", MATRIX_GATE_UP, 0}, {"BF16", MATRIX_DOWN, 0}},
    [KNOB_INT8_VECTOR_ROWS] = {{"Q4_K", MATRIX_GATE_UP, 0}, {"Q8_0", MATRIX_GATE_UP, 0}},
    [KNOB_INTEGER_ROWS] = {{"Q4_K", MATRIX_GATE_UP, 0}, {"Q8_0", MATRIX_GATE_UP, 0}},
    [KNOB_FP8_ROWS] = {{"FP8", MATRIX_GATE_UP, 0}, {"FP8", MATRIX_DOWN, 0}},
    [KNOB_BF16_BLOCK] = {{"BF16", MATRIX_MIXER_INPUT, 512}, {"BF16", MATRIX_MIXER_OUTPUT, 512}},
    [KNOB_INT8_BLOCK] = {{"Q4_K", MATRIX_MIXER_INPUT, 512}, {"Q8_0", MATRIX_MIXER_OUTPUT, 512}},
    [KNOB_BATCH_BLOCK] = {{"Q4_K", MATRIX_MIXER_INPUT, 512}, {"Q8_0", MATRIX_MIXER_OUTPUT, 512}},
    [KNOB_ONEDNN] = {{"BF16", MATRIX_MIXER_INPUT, 512}, {"BF16", MATRIX_MIXER_OUTPUT, 64}},
    [KNOB_HUGE_PAGES] = {{"Q8_0", MATRIX_GATE_UP, 1}},
};

typedef struct {
    Rig *rig;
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
                            piece_of(&tuner->rig->config, tuner->trial.piece), rows);
    if (tuner->knob == KNOB_INT8_VECTOR_ROWS)
        load.matmul = &setup.kernels.codes_int8;
    if (tuner->knob == KNOB_BATCH_BLOCK && load.matmul != &setup.kernels.codes_bf16)
        load = matmul_load(&setup, "FP8", load.piece, rows);
    double seconds = 1;
    if (tuner->status == STATUS_OK)
        tuner->status = rig_time(tuner->rig, &load, &seconds, tuner->error);
    return seconds;
}

static Choice run_trial(Tuner *tuner, Trial trial, int standard) {
    const Timer timer = {time_value, tuner};
    tuner->trial = trial;
    if (knobs[tuner->knob].unit == UNIT_ROWS)
        return choose_threshold(timer, standard);
    if (knobs[tuner->knob].unit == UNIT_SWITCH)
        return choose_value(timer, standard, &(int){!standard}, 1, trial.rows);
    const int sizes[] = {standard * 3 / 4, standard * 3 / 2, standard / 2, standard * 2};
    return choose_value(timer, standard, sizes, COUNT_OF(sizes), trial.rows);
}

static Choice choose(Tuner *tuner, int standard) {
    const Trial *own = trials[tuner->knob];
    const Choice first = run_trial(tuner, own[0], standard);
    if (first.value == standard || !own[1].format)
        return first;
    return choose_for_both(standard, first, run_trial(tuner, own[1], standard));
}

// Why there is nothing to measure, or NULL.
static const char *obstacle(const Tuner *tuner) {
    const Tier tier = tuner->rig->tier;
    const HostSettings host = probe_settings();
    if (knob_default(tier, tuner->knob) == NO_VALUE)
        return "these kernels have no such choice";
    if (tuner->knob == KNOB_INT8_BLOCK && tuner->setup.kernels.most_int8_rows <= INPUT_ROW_STEP)
        return "that kernel never has more than one block";
    if (tuner->knob == KNOB_ONEDNN && tier != tier_choose(TIER_COUNT - 1).tier)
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
    Buffer text = {0};
    knob_write_value(&text, knob, value);
    buffer_printf(out, "%9s", text.data);
    buffer_free(&text);
}

static void write_text(Buffer *out, const Tuning *tuning, const Finding *findings, int threads,
                       const char *path) {
    buffer_printf(out, "%s; kernels: %s, threads: %d\n\n%-34s%9s%9s\n", tuning->cpu,
                  tier_name(tuning->tier), threads, "setting", "default", "chosen");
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
    buffer_printf(out, ", \"tier\": \"%s\", \"threads\": %d, \"path\": ", tier_name(tuning->tier),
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

static Status tune(Rig *rig, bool as_json, const char *path, Buffer *out, Error *error) {
    TRY(tuning_prepare_save(path, error));
    Tuner tuner = {.rig = rig, .setup = setup_default(rig->tier), .error = error};
    Tuning tuning = tuning_empty(rig->tier);
    Finding findings[KNOB_COUNT];
    for (; tuner.knob < KNOB_COUNT; tuner.knob++) {
        Finding *finding = &findings[tuner.knob];
        *finding = (Finding){obstacle(&tuner), .standard = knob_default(rig->tier, tuner.knob)};
        if (finding->obstacle)
            continue;
        log_info("measuring %s", knobs[tuner.knob].name);
        finding->choice = choose(&tuner, finding->standard);
        if (tuner.status == STATUS_UNSUPPORTED) {
            finding->obstacle = "oneDNN cannot multiply these types here";
            tuner.status = STATUS_OK;
        }
        TRY(tuner.status);
        if (finding->choice.value != finding->standard) {
            tuning.values[tuner.knob] = finding->choice.value;
            knob_set(&tuner.setup, tuner.knob, finding->choice.value);
        }
    }
    TRY(tuning_save(&tuning, path, error));
    (as_json ? write_json : write_text)(out, &tuning, findings, rig->pool->thread_count, path);
    return STATUS_OK;
}

Status engine_tune(const MeasureOptions *options, const char *path, Buffer *out, Error *error) {
    Rig *rig;
    Status status = rig_open(options, &rig, error);
    if (status == STATUS_OK)
        status = tune(rig, options->as_json, path, out, error);
    rig_close(&rig);
    return status;
}
