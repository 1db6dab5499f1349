// The tables of the headline, and of the search for it.
#include <math.h>

#include "bench/output/builder.h"
#include "bench/suite/headline.h"

static const char *describe_miss(Builder *builder, const Result *missed) {
    const int streams = missed->load.concurrency;
    const double seconds = result_token_seconds(missed);
    if (isfinite(seconds))
        return streams == 1 ? builder_text(builder, "even one stream misses the bound, with %s ms",
                                           spell(builder, 1e3 * seconds))
                            : builder_text(builder, "%d streams take %s ms", streams,
                                           spell(builder, 1e3 * seconds));
    if (streams == 1)
        return missed->cannot_run ? "even one stream cannot run" : "one stream gave no figure";
    return builder_text(builder, "%d streams %s", streams,
                        missed->cannot_run ? "cannot run" : "did not decode together");
}

static const char *describe_limit(Builder *builder, const Subject *subject, Headline headline) {
    if (headline.limit == LIMIT_CAP)
        return builder_text(builder,
                            "the cap of %d streams (--max-num-seqs); more may keep the bound",
                            subject->most_streams);
    const char *miss = headline.missed ? describe_miss(builder, headline.missed) : NULL;
    if (headline.limit != LIMIT_LOADS && headline.limit != LIMIT_UNFINISHED)
        return miss;
    const char *cause =
        headline.limit == LIMIT_LOADS ? "the loads of --concurrency" : "an unfinished search";
    return miss ? builder_text(builder, "%s; %s", cause, miss) : cause;
}

static void add_headline(Builder *builder, int s, int input_len) {
    const Benchmark *benchmark = builder->benchmark;
    const Subject *subject = &benchmark->subjects[s];
    const Headline headline = headline_of(benchmark, subject, input_len);
    const double rate = headline_rate(headline);
    add_row(builder, subject->name);
    add_count(builder, input_len);
    add_number(builder, rate_for_each(rate, subject->facts.sockets));
    add_number(builder, rate);
    add_count(builder, headline.kept ? headline.kept->load.concurrency : 0);
    add_number(builder, headline.kept ? 1e3 * result_token_seconds(headline.kept) : NAN);
    const double first = headline_rate(headline_of(benchmark, benchmark->subjects, input_len));
    add_ratio(builder, s > 0 ? rate_for_each(first, benchmark->subjects->facts.sockets) /
                                   rate_for_each(rate, subject->facts.sockets)
                             : NAN);
    add_cell(builder, describe_limit(builder, subject, headline));
}

void add_headlines(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    bool knows_sockets = true;
    for (int s = 0; s < benchmark->subject_count; s++)
        knows_sockets &= benchmark->subjects[s].facts.sockets > 0 || !benchmark->subjects[s].is_url;
    const Table form = {
        .title = builder_text(builder, "%s per socket within %g ms a token",
                              benchmark->is_projected ? "Projected throughput" : "Throughput",
                              1e3 * benchmark->token_bound),
        .caption = builder_text(
            builder, "Decode, with the most streams that keep that bound.%s",
            knows_sockets ? "" : " For a URL's figure per socket, give --url-sockets."),
        .texts = 0x81,
    };
    add_table(builder, form,
              (const char *[]){"engine", "prompt", "tok/s/socket", "tok/s", "streams", "ms a token",
                               builder_text(builder, "%s leads", benchmark->subjects->name),
                               "limited by", NULL});
    for (int i = 0; i < headline_count(benchmark); i++)
        for (int s = 0; s < benchmark->subject_count; s++)
            add_headline(builder, s, benchmark->loads[i].input_len);
}

void add_searches(Builder *builder) {
    const Benchmark *benchmark = builder->benchmark;
    const Table form = {
        .title = benchmark->is_projected ? "Projected search" : "Search",
        .caption = "The further loads that were tried for the first table, in order.",
        .texts = 0x3,
    };
    add_table(builder, form,
              (const char *[]){"load", "engine", "reply", "repeats", "tok/s", "ms a token", NULL});
    for (int s = 0; s < benchmark->subject_count; s++) {
        const Subject *subject = &benchmark->subjects[s];
        for (int i = benchmark->load_count; i < subject->result_count; i++) {
            const Result *result = &subject->results[i];
            if (result->repeats == 0)
                continue;
            add_row(builder, name_load(builder, result->load));
            add_cell(builder, subject->name);
            add_count(builder, result->load.output_len);
            add_count(builder, benchmark->is_projected ? 0 : result->repeats);
            add_number(builder, series_median(&result->rates[STAGE_DECODE]));
            add_number(builder, 1e3 * result_token_seconds(result));
        }
    }
}
