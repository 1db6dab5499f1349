#include "bench/output/tables.h"

#include <limits.h>
#include <math.h>

#include "bench/output/builder.h"
#include "engine/base/sizes.h"
#include "numa/plan.h"

static void add_engines(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    add_table(builder, (Table){.title = "Engines", .texts = 0x207},
              (const char *[]){"engine", "kernels", "placement", "threads", "sockets", "nodes",
                               "load s", "weights GiB", "peak GiB", "source", NULL});
    for (int s = 0; s < benchmark->subject_count; s++) {
        const Subject *subject = &benchmark->subjects[s];
        const EngineFacts *facts = &subject->facts;
        add_row(builder, subject->name);
        add_cell(builder, facts->kernels);
        add_cell(builder, strategy_name(facts->placement));
        add_count(builder, facts->threads);
        add_count(builder, facts->sockets);
        add_count(builder, facts->nodes);
        add_number(builder, subject->load_seconds);
        add_number(builder, facts->kernels ? gibibytes(facts->weight_bytes) : NAN);
        add_number(builder, subject->peak_bytes * 0x1p-30);
        add_cell(builder, subject->source);
    }
}

static void add_rates(Builder *builder, int s, int load, Stage stage) {
    const Subject *subject = &builder->benchmark->subjects[s];
    const Result *result = &subject->results[load];
    const Series *rates = &result->rates[stage];
    const Bar bar = {series_median(rates), series_percentile(rates, 0),
                     series_percentile(rates, 100), .colour = s};
    add_row(builder, name_load(builder, result->load));
    builder->row->label = builder_text(builder, "%s, %s", builder->row->label, subject->name);
    builder->row->bar = bar;
    add_cell(builder, subject->name);
    add_number(builder, bar.value);
    add_cell(builder, rates->count > 1 ? builder_text(builder, "%s-%s", spell(builder, bar.low),
                                                      spell(builder, bar.high))
                                       : NULL);
    add_number(builder, rate_for_each(bar.value, subject->facts.sockets));
    add_number(builder, rate_for_each(bar.value, subject->facts.nodes));
    static const double percents[] = {50, 90, 99};
    for (size_t i = 0; i < COUNT_OF(percents); i++)
        add_number(builder, 1e3 * series_percentile(&result->latencies[stage], percents[i]));
    add_number(builder, stage == STAGE_DECODE ? 1e-9 * bar.value * result->decode_bytes : NAN);
    add_number(builder, stage == STAGE_DECODE ? 1e-9 * limits_bandwidth(&result->limits) : NAN);
    add_percent(builder, result_share(result, stage));
    add_ratio(builder, benchmark_ratio(builder->benchmark, subject, load, stage));
}

static const char *stage_caption(const Benchmark *benchmark, Stage stage) {
    if (benchmark->is_projected)
        return stage == STAGE_PREFILL ? "A load is streams x prompt tokens."
                                      : "All streams together, halfway through their replies.";
    if (benchmark->loads->request_rate > 0)
        return stage == STAGE_PREFILL
                   ? "A load is requests x prompt tokens. Rates are over the whole run, and the "
                     "percentiles are of the time to the first token."
                   : "The percentiles are of every gap between tokens, with the waits for others' "
                     "prompts.";
    return stage == STAGE_PREFILL ? "A load is streams x prompt tokens. The percentiles are of the "
                                    "time to the first token."
                                  : "All streams together, while all decode. The percentiles are "
                                    "of the time between tokens.";
}

static void add_requests(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    const Table form = {
        .title = "Requests",
        .caption =
            builder_text(builder,
                         "They come with a burstiness of %g. An engine that serves far fewer "
                         "than are sent is falling behind.",
                         benchmark->loads->burstiness),
        .texts = 0x3,
    };
    add_table(
        builder, form,
        (const char *[]){"load", "engine", "served/s", "longest wait ms", "longest gap ms", NULL});
    for (int load = 0; load < benchmark->load_count; load++) {
        for (int s = 0; s < benchmark->subject_count; s++) {
            const Result *result = &benchmark->subjects[s].results[load];
            if (result->request_rates.count == 0)
                continue;
            add_row(builder, name_load(builder, result->load));
            add_cell(builder, benchmark->subjects[s].name);
            add_number(builder, series_median(&result->request_rates));
            for (Stage stage = 0; stage < STAGE_COUNT; stage++)
                add_number(builder, 1e3 * series_percentile(&result->latencies[stage], 100));
        }
    }
}

static void add_stage(Builder *builder, Stage stage) {
    const Benchmark *benchmark = builder->benchmark;
    const bool is_prefill = stage == STAGE_PREFILL;
    const Table form = {
        .title = benchmark->is_projected ? builder_text(builder, "Projected %s", stage_name(stage))
                 : is_prefill            ? "Prefill"
                                         : "Decode",
        .caption = stage_caption(benchmark, stage),
        .unit = "tok/s",
        .texts = 0x3,
    };
    add_table(builder, form,
              (const char *[]){"load", "engine", "tok/s", "range", "/socket", "/node", "p50 ms",
                               "p90 ms", "p99 ms", "GB/s", "read GB/s",
                               is_prefill ? "of peak" : "of read",
                               builder_text(builder, "%s leads", benchmark->subjects->name), NULL});
    for (int load = 0; load < benchmark->load_count; load++)
        for (int s = 0; s < benchmark->subject_count; s++)
            if (benchmark->subjects[s].results[load].rates[stage].count > 0)
                add_rates(builder, s, load, stage);
}

static void add_limits(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    const Table form = {
        .title = "Limits of the machine",
        .caption = "Read bandwidth in GB/s with 1 to 8 streams a thread, and peak arithmetic in "
                   "10^9 operations a second, over all loads.",
        .texts = 0x1,
    };
    add_table(builder, form, (const char *[]){"engine", NULL});
    for (int i = 0; i < READ_PATTERNS; i++)
        add_cell(builder, builder_text(builder, "read %d", i + 1));
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
        add_cell(builder, arithmetic_name(kind));
    for (int s = 0; s < benchmark->subject_count; s++) {
        const LimitSeries *limits = &benchmark->subjects[s].limits;
        if (limits->read->count == 0)
            continue;
        add_row(builder, benchmark->subjects[s].name);
        for (int i = 0; i < READ_PATTERNS; i++)
            add_number(builder, 1e-9 * series_median(&limits->read[i]));
        for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++)
            add_number(builder, 1e-9 * series_median(&limits->peak[kind]));
    }
}

static void add_routing(Builder *builder, const Subject *subject, int load, Stage stage) {
    const Result *result = &subject->results[load];
    const Routing *routing = result_routing(result, stage);
    if (routing->steps == 0)
        return;
    add_row(builder, name_load(builder, result->load));
    add_cell(builder, subject->name);
    add_cell(builder, stage_name(stage));
    add_cell(builder, builder_text(builder, "%.0f", (double)routing->tokens));
    add_number(builder, routing_imbalance(routing));
    add_number(builder, routing_experts_a_step(routing));
}

static void add_routings(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    const Table form = {
        .title = "Routing",
        .caption =
            "Imbalance is the busiest expert's tokens over the mean. It and the experts that "
            "a step reads are means over the layers.",
        .texts = 0x7,
    };
    add_table(
        builder, form,
        (const char *[]){"load", "engine", "stage", "tokens", "imbalance", "experts a step", NULL});
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        for (int load = 0; load < benchmark->load_count; load++)
            for (int s = 0; s < benchmark->subject_count; s++)
                add_routing(builder, &benchmark->subjects[s], load, stage);
}

// Of the first engine: other placements route as it does.
static void add_layer_imbalances(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    Routing sums[STAGE_COUNT] = {0};
    for (int load = 0; load < benchmark->load_count; load++)
        for (Stage stage = 0; stage < STAGE_COUNT; stage++)
            routing_add(&sums[stage], result_routing(&benchmark->subjects->results[load], stage));
    add_table(builder, (Table){.title = "Imbalance by layer", .caption = "Over all loads."},
              (const char *[]){"layer", stage_name(STAGE_PREFILL), stage_name(STAGE_DECODE), NULL});
    for (int layer = 0; layer < MAX(sums[STAGE_PREFILL].layers, sums[STAGE_DECODE].layers);
         layer++) {
        add_row(builder, builder_text(builder, "%d", layer));
        for (const Routing *sum = sums; sum < sums + STAGE_COUNT; sum++)
            add_number(builder, sum->steps > 0 ? layer_imbalance(sum, layer) : NAN);
    }
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        routing_free(&sums[stage]);
}

static void add_notes(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    add_table(builder, (Table){.title = "Notes", .texts = 0x3},
              (const char *[]){"engine", "note", NULL});
    if (benchmark->assumptions) {
        add_row(builder, "all");
        add_cell(builder, benchmark->assumptions);
    }
    for (int s = 0; s < benchmark->subject_count; s++) {
        const Subject *subject = &benchmark->subjects[s];
        if (subject->failure) {
            add_row(builder, subject->name);
            add_cell(builder, builder_text(builder, "It failed: %s", subject->failure));
        }
        for (int i = 0; i < subject->note_count; i++) {
            add_row(builder, subject->name);
            add_cell(builder, subject->notes[i]);
        }
    }
}

static void add_time(Builder *builder, const char *name, PhaseTime time, double step_seconds,
                     int colour) {
    if (time.work + time.wait == 0)
        return;
    add_row(builder, name);
    builder->row->bar = (Bar){1e3 * time.work, .extra = 1e3 * time.wait, .colour = colour};
    add_number(builder, 1e3 * time.work);
    add_number(builder, 1e3 * time.wait);
    add_percent(builder, (time.work + time.wait) / step_seconds);
    add_percent(builder, time.wait / step_seconds);
}

static void add_profile(Builder *builder, int s, const Result *result, Stage stage) {
    const StepProfile *profile = result_profile(result, stage);
    const double steps = (double)profile->steps;
    const double seconds = (profile->forward_seconds + profile->other_seconds) / steps;
    Table form = {
        .title =
            builder_text(builder, "A %s step of %s, %s", stage_name(stage),
                         builder->benchmark->subjects[s].name, name_load(builder, result->load)),
        .caption =
            builder_text(builder,
                         "The mean of %.0f steps: %.1f tokens in %s ms. Each thread works, "
                         "and then waits at a barrier.",
                         steps, (double)profile->tokens / steps, spell(builder, 1e3 * seconds)),
        .unit = "ms",
        .texts = 0x1,
        .is_detail = true,
    };
    const char *headings[] = {"phase", "work ms", "wait ms", "of step", "waiting", NULL};
    add_table(builder, form, headings);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        add_time(builder, phase_name(phase), profile_mean(profile, NULL, phase), seconds, s);
    add_time(builder, "other", (PhaseTime){.work = profile->other_seconds / steps}, seconds, s);

    form.title = builder_text(builder, "%s, by node", form.title);
    form.caption = NULL;
    headings[0] = "node";
    add_table(builder, form, headings);
    for (int i = 0; i < profile->node_count; i++) {
        const NodeProfile *node = &profile->nodes[i];
        add_time(builder, builder_text(builder, "%d, on socket %d", node->id, node->socket),
                 profile_mean(profile, node, PHASE_COUNT), seconds, s);
    }
}

static void add_profiles(Builder *builder, int s) {
    for (int load = 0; load < builder->benchmark->load_count; load++) {
        const Result *result = &builder->benchmark->subjects[s].results[load];
        for (Stage stage = 0; stage < STAGE_COUNT && result->profile; stage++)
            if (result->repeats > 0 && result_profile(result, stage)->steps > 0)
                add_profile(builder, s, result, stage);
    }
}

// Those that ran, which may be fewer than were asked for.
static const char *count_repeats(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    int least = INT_MAX, most = 0;
    for (int s = 0; s < benchmark->subject_count; s++) {
        for (int load = 0; load < benchmark->load_count; load++) {
            const int repeats = benchmark->subjects[s].results[load].repeats;
            least = repeats > 0 ? MIN(least, repeats) : least;
            most = MAX(most, repeats);
        }
    }
    return least < most ? builder_text(builder, "%d to %d", least, most)
                        : builder_text(builder, "%d", most);
}

static const char *summarize_run(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    const char *setting = benchmark->model
                              ? builder_text(builder, "%.400s on %s. ", benchmark->model,
                                             benchmark->subjects->facts.cpu_name)
                              : "";
    if (benchmark->dataset)
        setting = builder_text(builder, "%sPrompts from %.200s. ", setting, benchmark->dataset);
    return builder_text(builder,
                        "%sReplies of %d tokens, medians of %s, seed %d. Tessera %s took %.0f s.",
                        setting, benchmark->loads->output_len, count_repeats(builder),
                        benchmark->seed, TESSERA_VERSION, benchmark->seconds);
}

static const char *summarize_rehearsal(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    return builder_text(
        builder,
        "A projection of %.300s on %.300s: the model did not run. Replies of %d tokens. Tessera %s "
        "took %.0f s.",
        benchmark->model,
        benchmark->topology ? benchmark->topology : benchmark->subjects->facts.cpu_name,
        benchmark->loads->output_len, TESSERA_VERSION, benchmark->seconds);
}

Document document_of(const Benchmark *benchmark) {
    Builder builder = {.benchmark = benchmark};
    builder.document.summary =
        (benchmark->is_projected ? summarize_rehearsal : summarize_run)(&builder);
    add_headlines(&builder);
    add_engines(&builder);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        add_stage(&builder, stage);
    add_searches(&builder);
    add_projected_steps(&builder);
    add_requests(&builder);
    add_limits(&builder);
    add_routings(&builder);
    add_layer_imbalances(&builder);
    add_notes(&builder);
    for (int s = 0; s < benchmark->subject_count; s++)
        add_profiles(&builder, s);
    add_projected_phases(&builder);

    for (Table **link = &builder.document.tables; *link;) // drops those that have only headings
        if ((*link)->rows->next)
            link = &(*link)->next;
        else
            *link = (*link)->next;
    return builder.document;
}
