// Times what one stream adds to a step, with the 35B model's vocabulary: choosing a token from its
// row of logits, and the step thread's bookkeeping between steps.
#include <pthread.h>
#include <stdio.h>

#include "engine/backend/tier.h"
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/median.h"
#include "engine/base/random.h"
#include "engine/engine.h"
#include "engine/sample/sampler.h"

enum {
    VOCAB_SIZE = 248320,
    TOKEN_COUNT = 248077,
    ROUNDS = 301,
    REPLY_TOKENS = 4000, // behind the penalties
    MAX_STREAMS = 32,
    STREAM_TOKENS = 100,
};

typedef struct {
    const char *name;
    Sampling sampling;
    int top_logprobs; // 0 scores nothing
} Case;

static const Case cases[] = {
    {"greedy", {.top_p = 1}, 0},
    {"top_k 20, top_p 0.95", {.temperature = 1, .top_k = 20, .top_p = 0.95F}, 0},
    {"the same, presence_penalty 1.5",
     {.temperature = 1, .top_k = 20, .top_p = 0.95F, .presence_penalty = 1.5F},
     0},
    {"min_p 0.05", {.temperature = 1, .top_p = 1, .min_p = 0.05F}, 0},
    {"temperature 1, no cut", {.temperature = 1, .top_p = 1}, 0},
    {"top_p 0.95 alone", {.temperature = 1, .top_p = 0.95F}, 0},
    {"greedy, 5 logprobs", {.top_p = 1}, 5},
};

// Like a trained model's: a bell of unlikely tokens, and a few dozen that stand out from it.
static void fill_logits(Random *random, float *logits) {
    for (int id = 0; id < VOCAB_SIZE; id++)
        logits[id] = (float)(4 * (random_unit(random) + random_unit(random) + random_unit(random)));
    for (int rank = 1; rank <= 50; rank++)
        logits[random_below(random, TOKEN_COUNT)] = 25 - 2 * logf((float)rank);
}

// On one core. Each row is freshly written, as it is by the head.
static void time_case(const Sampler *sampler, const Case *item, float *logits) {
    Random random = {0};
    History history = {0};
    SamplingMetadata metadata = {.sampling = item->sampling, .history = &history};
    metadata.sampling.repetition_penalty = 1;
    metadata.keep_logits = item->top_logprobs > 0;
    for (int i = 0; i < REPLY_TOKENS && sampling_has_penalties(&metadata.sampling); i++)
        history_add(&history, VOCAB_SIZE, random_below(&random, TOKEN_COUNT), true);

    double surveys[ROUNDS], choices[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        fill_logits(&random, logits);
        metadata.draw = random_unit(&random);
        const double start = clock_seconds();
        sampler_reduce(sampler, logits, &metadata, 0, 1);
        const double middle = clock_seconds();
        const Token token = sampler_choose(sampler, logits, &metadata);
        if (item->top_logprobs > 0)
            free(sampler_score(sampler, logits, token, item->top_logprobs, NULL).top);
        choices[round] = clock_seconds() - middle;
        surveys[round] = middle - start;
    }
    history_free(&history);
    printf("  %-32s%6.1f %6.1f\n", item->name, 1e6 * median(choices, ROUNDS),
           1e6 * median(surveys, ROUNDS));
}

static void time_sampling(void) {
    const Tier *tier = tier_choose(NULL).tier;
    Kernels kernels;
    tier_kernels(tier, &kernels);
    kernels.begin_thread();
    Sampler sampler = sampler_create(&kernels, VOCAB_SIZE, TOKEN_COUNT);
    float *logits = mem_alloc_aligned(VOCAB_SIZE, sizeof *logits);
    printf("%s, microseconds to sample from %d logits: serial, and divided among the threads\n",
           tier->name, VOCAB_SIZE);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        time_case(&sampler, &cases[i], logits);
    free(logits);
    sampler_free(&sampler);
}

static void *read_stream(void *argument) {
    Stream *stream = argument;
    for (Event event = {0}; event.kind != EVENT_END;)
        engine_next_event(stream, 1000, &event);
    engine_close_stream(&stream);
    return NULL;
}

// Each stream has a reader to wake, as it has in the server.
static Status time_bookkeeping(Engine *engine, int streams, Error *error) {
    const Request request = {.prompt = (Token[]){1},
                             .prompt_count = 1,
                             .max_tokens = STREAM_TOKENS,
                             .sampling = engine_info(engine)->sampling,
                             .ignore_eos = true};
    const double before = engine_stats(engine).serial_seconds;
    pthread_t readers[MAX_STREAMS];
    for (int i = 0; i < streams; i++) {
        Stream *stream;
        TRY(engine_submit(engine, &request, &stream, error));
        if (pthread_create(&readers[i], NULL, read_stream, stream) != 0)
            return FAIL(error, STATUS_IO, "cannot start a thread; raise the limit on processes");
    }
    for (int i = 0; i < streams; i++)
        pthread_join(readers[i], NULL);
    printf("  %2d at once %27.1f\n", streams,
           1e6 * (engine_stats(engine).serial_seconds - before) / streams / STREAM_TOKENS);
    return STATUS_OK;
}

// Run it from the top of the tree.
int main(void) {
    log_set_level(LOG_WARNING);
    time_sampling();

    Error error;
    Json *overrides = NULL;
    Status status = json_parse(STR("{\"vocab_size\": 248320}"), &overrides, &error);
    const EngineOptions options = {.model = "tests/fixtures/tiny-dense",
                                   .load_format = LOAD_DUMMY,
                                   .hf_overrides = overrides,
                                   .threads = 1};
    Engine *engine = NULL;
    if (status == STATUS_OK)
        status = engine_open(&options, &engine, &error);
    puts("microseconds between steps, for each stream");
    for (int streams = 1; streams <= MAX_STREAMS && status == STATUS_OK; streams *= MAX_STREAMS)
        status = time_bookkeeping(engine, streams, &error);
    if (status != STATUS_OK) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    engine_close(&engine);
    json_free(&overrides);
    return EXIT_SUCCESS;
}
