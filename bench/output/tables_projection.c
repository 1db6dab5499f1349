// The tables of a rehearsal: where the time of a step would go, and what a thread would do in it.
#include "bench/output/builder.h"
#include "bench/suite/headline.h"

#define PATH_HEADINGS                                                                              \
    "ms", "idle", "busiest/mean", "threads", "MB", "M mul-adds", "packs", "core lines",            \
        "node lines", "socket lines"

static void add_amount(Builder *builder, double amount) {
    add_number(builder, amount > 0 ? amount : NAN);
}

static void add_path(Builder *builder, const PhaseProjection *path) {
    add_number(builder, 1e3 * path->seconds);
    add_percent(builder, path_idle_share(path));
    add_number(builder, path_imbalance(path));
    add_count(builder, (int)lround(path->working));
    add_amount(builder, 1e-6 * path->mean.bytes);
    add_amount(builder, 1e-6 * path->mean.multiply_adds);
    add_amount(builder, path->mean.packs);
    for (Distance from = 0; from < DISTANCE_COUNT; from++)
        add_amount(builder, path->mean.lines[from]);
}

// Each length of prompt is shown once, and of a search's loads only its answer.
static const Projection *shown(const Benchmark *benchmark, const Subject *subject, int index,
                               Stage stage) {
    const Result *result = &subject->results[index];
    const bool is_shown =
        stage == STAGE_PREFILL
            ? result->load.concurrency == benchmark->loads->concurrency
            : index < benchmark->load_count ||
                  headline_of(benchmark, subject, result->load.input_len).kept == result;
    return is_shown ? result->projections[stage] : NULL;
}

static const char *name_step(Builder *builder, Load load, Stage stage) {
    load.concurrency = stage == STAGE_PREFILL ? 1 : load.concurrency;
    return name_load(builder, load);
}

typedef void Adder(Builder *builder, int s, Load load, Stage stage, const Projection *projection);

static void add_each(Builder *builder, Adder *add) {
    const Benchmark *benchmark = builder->benchmark;
    for (int s = 0; s < benchmark->subject_count; s++) {
        const Subject *subject = &benchmark->subjects[s];
        for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
            for (int i = 0; i < subject->result_count; i++) {
                const Projection *projection = shown(benchmark, subject, i, stage);
                if (projection)
                    add(builder, s, subject->results[i].load, stage, projection);
            }
        }
    }
}

static void add_step(Builder *builder, int s, Load load, Stage stage,
                     const Projection *projection) {
    const PhaseProjection whole = projection_whole(projection);
    add_row(builder, name_step(builder, load, stage));
    add_cell(builder, builder->benchmark->subjects[s].name);
    add_cell(builder, stage_name(stage));
    add_path(builder, &whole);
}

void add_projected_steps(Builder *builder) {
    const Table form = {
        .title = "Projected critical paths",
        .caption = "Of one prompt, or one decode step, on one replica. Threads are those at work. "
                   "The counts are the mean thread's, and its cache lines come from another core "
                   "of its node, another node, or another socket.",
        .texts = 0x7,
    };
    add_table(builder, form, (const char *[]){"load", "engine", "stage", PATH_HEADINGS, NULL});
    add_each(builder, add_step);
}

static void add_phase(Builder *builder, int s, const char *name, const PhaseProjection *path,
                      double seconds) {
    if (path->seconds == 0)
        return;
    const double work = fmin(path->mean.seconds, path->seconds);
    add_row(builder, name);
    builder->row->bar = (Bar){1e3 * work, .extra = 1e3 * (path->seconds - work), .colour = s};
    add_percent(builder, path->seconds / seconds);
    add_path(builder, path);
}

static void add_phases(Builder *builder, int s, Load load, Stage stage,
                       const Projection *projection) {
    const Table form = {
        .title =
            builder_text(builder, "Projected %s of %s, %s", stage_name(stage),
                         builder->benchmark->subjects[s].name, name_step(builder, load, stage)),
        .caption =
            builder_text(builder, "%s ms on %d threads, with %d barriers, %d across sockets.",
                         spell(builder, 1e3 * projection->seconds), projection->threads,
                         projection->barriers, projection->cross_socket_barriers),
        .unit = "ms",
        .texts = 0x1,
        .is_detail = true,
    };
    add_table(builder, form, (const char *[]){"phase", "share", PATH_HEADINGS, NULL});
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        add_phase(builder, s, phase_name(phase), &projection->phases[phase], projection->seconds);
    add_phase(builder, s, "between steps",
              &(PhaseProjection){.seconds = projection->serial_seconds}, projection->seconds);
}

void add_projected_phases(Builder *builder) {
    add_each(builder, add_phases);
}
