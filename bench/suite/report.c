#include "bench/suite/report.h"

#include <assert.h>
#include <math.h>

#include "engine/base/interrupt.h"

static void limits_free(LimitSeries *series) {
    for (int i = 0; i < READ_PATTERNS; i++)
        series_free(&series->read[i]);
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        series_free(&series->peak[kind]);
}

static void result_free(Result *result) {
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        series_free(&result->rates[stage]);
        series_free(&result->latencies[stage]);
        free(result->projections[stage]);
    }
    series_free(&result->request_rates);
    limits_free(&result->limits);
    routing_free(&result->routing.prefill);
    routing_free(&result->routing.decode);
    free(result->profile);
}

void benchmark_free(Benchmark *benchmark) {
    for (int s = 0; s < benchmark->subject_count; s++) {
        Subject *subject = &benchmark->subjects[s];
        for (int i = 0; i < subject->result_count; i++)
            result_free(&subject->results[i]);
        free(subject->results);
        limits_free(&subject->limits);
        for (int i = 0; i < subject->note_count; i++)
            free(subject->notes[i]);
        free((void *)subject->notes);
        free(subject->name);
        free(subject->source);
        free(subject->failure);
    }
    free(benchmark->model);
    free(benchmark->dataset);
    free(benchmark->topology);
    free(benchmark->assumptions);
    free(benchmark->loads);
}

char *format_printable(const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, format, arguments);
    va_end(arguments);
    return mem_format("%s", line.message);
}

Subject *benchmark_add(Benchmark *benchmark, char *name, char *source) {
    assert(benchmark->subject_count < MAX_SUBJECTS);
    Subject *subject = &benchmark->subjects[benchmark->subject_count++];
    *subject = (Subject){.load_seconds = NAN, .peak_bytes = NAN};
    subject->name = name;
    subject->source = source;
    for (int i = 0; i < benchmark->load_count; i++)
        subject_add_result(subject, benchmark->loads[i]);
    return subject;
}

void subject_note(Subject *subject, const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, format, arguments);
    va_end(arguments);
    for (int i = 0; i < subject->note_count; i++)
        if (str_is(str_from(subject->notes[i]), line.message))
            return;
    subject->notes =
        (char **)mem_resize((void *)subject->notes, subject->note_count + 1, sizeof(char *));
    subject->notes[subject->note_count++] = mem_format("%s", line.message);
}

const char *cause_of_haste(void) {
    return interrupt_pending() ? "a signal" : "--time-limit";
}

int subject_add_result(Subject *subject, Load load) {
    subject->results = mem_resize(subject->results, subject->result_count + 1, sizeof(Result));
    subject->results[subject->result_count] = (Result){.load = load, .decode_bytes = NAN};
    return subject->result_count++;
}

void result_refuse(Subject *subject, Result *result, const Error *cause) {
    result->cannot_run = true;
    subject_note(subject, "%d x %d tokens cannot run: %s.", result->load.concurrency,
                 result->load.input_len, cause->message);
}

double result_token_seconds(const Result *result) {
    return result->cannot_run
               ? NAN
               : result->load.concurrency / series_median(&result->rates[STAGE_DECODE]);
}

void limits_add(LimitSeries *series, const MachineLimits *limits) {
    for (int i = 0; i < READ_PATTERNS; i++)
        series_add(&series->read[i], limits->read[i]);
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        if (limits->peak[kind] > 0)
            series_add(&series->peak[kind], limits->peak[kind]);
}

double limits_bandwidth(const LimitSeries *series) {
    double best = NAN;
    for (int i = 0; i < READ_PATTERNS; i++)
        best = fmax(best, series_median(&series->read[i]));
    return best;
}

double result_share(const Result *result, Stage stage) {
    if (result->load.request_rate > 0) // the engine may have been idle
        return NAN;
    const double rate = series_median(&result->rates[stage]);
    if (stage == STAGE_DECODE)
        return rate * result->decode_bytes / limits_bandwidth(&result->limits);
    double least_seconds = 0; // for one prompt
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        if (result->prefill_operations[kind] > 0)
            least_seconds +=
                result->prefill_operations[kind] / series_median(&result->limits.peak[kind]);
    return least_seconds > 0 ? least_seconds * rate / result->load.input_len : NAN;
}

double benchmark_ratio(const Benchmark *benchmark, const Subject *subject, int load, Stage stage) {
    if (subject == benchmark->subjects || load >= benchmark->load_count)
        return NAN;
    return series_median(&benchmark->subjects->results[load].rates[stage]) /
           series_median(&subject->results[load].rates[stage]);
}

double rate_for_each(double rate, int count) {
    return count > 0 ? rate / count : NAN;
}

double layer_imbalance(const Routing *routing, int layer) {
    const ExpertLoad *loads = routing->loads + layer * routing->experts;
    double most = 0, total = 0;
    for (int e = 0; e < routing->experts; e++) {
        most = fmax(most, (double)loads[e].tokens);
        total += (double)loads[e].tokens;
    }
    return most * routing->experts / total;
}

double routing_imbalance(const Routing *routing) {
    double sum = 0;
    for (int layer = 0; layer < routing->layers; layer++)
        sum += layer_imbalance(routing, layer);
    return sum / routing->layers;
}

double routing_experts_a_step(const Routing *routing) {
    double sum = 0;
    for (int i = 0; i < routing->layers * routing->experts; i++)
        sum += (double)routing->loads[i].steps;
    return sum / routing->layers / (double)routing->steps;
}

PhaseProjection projection_whole(const Projection *projection) {
    PhaseProjection whole = {.seconds = projection->seconds};
    for (const PhaseProjection *p = projection->phases; p < projection->phases + PHASE_COUNT; p++) {
        counters_add(&whole.mean, &p->mean, 1);
        counters_add(&whole.most, &p->most, 1);
        whole.working += p->working * p->seconds / whole.seconds;
    }
    return whole;
}

// With replicas, a node's threads take part in only some steps. So the phases are scaled to add up
// to the mean forward pass.
PhaseTime profile_mean(const StepProfile *profile, const NodeProfile *node, Phase phase) {
    PhaseTime sum = {0};
    double total = 0;
    for (const NodeProfile *n = profile->nodes; n < profile->nodes + profile->node_count; n++) {
        for (Phase p = 0; p < PHASE_COUNT && (!node || n == node); p++) {
            total += n->phases[p].work + n->phases[p].wait;
            if (p == phase || phase == PHASE_COUNT)
                sum = (PhaseTime){sum.work + n->phases[p].work, sum.wait + n->phases[p].wait};
        }
    }
    const double scale = total > 0 ? profile->forward_seconds / (double)profile->steps / total : 0;
    return (PhaseTime){sum.work * scale, sum.wait * scale};
}
