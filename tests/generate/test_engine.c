// The engine through its public header, against the miniature's replies from transformers.
#include <math.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/engine.h"
#include "tests/options.h"
#include "tests/unit.h"

enum {
    MAX_CASES = 32,
    PATIENCE_MS = 120000,
};

static const char miniature[] = "tests/fixtures/miniature";
static const Sampling greedy = {.top_p = 1, .repetition_penalty = 1};

// Those without an image.
static struct Case { TokenList prompt, reply; } cases[MAX_CASES];
static int case_count;

static TokenList read_ids(const Json *array) {
    TokenList list = {0};
    JSON_FOR_EACH (item, array) {
        int64_t id = -1;
        json_to_int64(item, &id);
        token_list_push(&list, (Token)id);
    }
    return list;
}

static int read_cases(void **state) {
    (void)state;
    Json *expected, *config;
    int64_t image_token = -1;
    assert_ok(json_parse_file("tests/fixtures/miniature/expected.json", &expected, &error));
    assert_ok(json_parse_file("tests/fixtures/miniature/config.json", &config, &error));
    assert_true(json_to_int64(json_get(config, "image_token_id"), &image_token));
    JSON_FOR_EACH (item, expected) {
        TokenList prompt = read_ids(json_get(item, "prompt_ids"));
        if (token_list_has(&prompt, (Token)image_token) || case_count == MAX_CASES)
            token_list_free(&prompt);
        else
            cases[case_count++] = (struct Case){prompt, read_ids(json_get(item, "reply_ids"))};
    }
    json_free(&expected);
    json_free(&config);
    return case_count < 10;
}

static int free_cases(void **state) {
    (void)state;
    for (int i = 0; i < case_count; i++) {
        token_list_free(&cases[i].prompt);
        token_list_free(&cases[i].reply);
    }
    return 0;
}

static Engine *open_engine(EngineOptions options) {
    options.model = miniature;
    options.dtype = DTYPE_FLOAT32;
    Engine *engine;
    assert_ok(engine_open(&options, &engine, &error));
    return engine;
}

static Request request_for(const struct Case *item, int max_tokens) {
    return (Request){.prompt = item->prompt.ids,
                     .prompt_count = item->prompt.count,
                     .max_tokens = max_tokens,
                     .sampling = greedy};
}

static Stream *submit(Engine *engine, Request request) {
    Stream *stream;
    assert_ok(engine_submit(engine, &request, &stream, &error));
    return stream;
}

typedef struct {
    TokenList tokens;
    int prompt_scores;
    Finish finish;
} Reply;

static Reply read_reply(Stream **stream) {
    Reply reply = {0};
    for (Event event = {0}; event.kind != EVENT_END;) {
        assert_true(engine_next_event(*stream, PATIENCE_MS, &event));
        reply.prompt_scores += event.kind == EVENT_PROMPT_TOKEN;
        if (event.kind == EVENT_TOKEN)
            token_list_push(&reply.tokens, event.token);
        reply.finish = event.finish;
    }
    engine_close_stream(stream);
    return reply;
}

// They share steps and a small cache, and others are cancelled among them.
TEST(crowded_requests_each_get_their_own_reply) {
    Engine *engine = open_engine((EngineOptions){
        .max_num_seqs = 8, .max_num_batched_tokens = 50, .kv_cache_memory_bytes = 16 * 64 * 2048});
    Stream *streams[MAX_CASES], *doomed[MAX_CASES];
    for (int i = 0; i < case_count; i++) {
        Request request = request_for(&cases[i], (int)cases[i].reply.count);
        doomed[i] = submit(engine, request);
        request.prompt_logprobs = i % 2;
        streams[i] = submit(engine, request);
    }
    for (int i = 0; i < case_count; i++) {
        if (i + 1 < case_count)
            engine_close_stream(&doomed[i + 1]);
        Reply reply = read_reply(&streams[i]);
        assert_int_equal(reply.prompt_scores, i % 2 ? cases[i].prompt.count - 1 : 0);
        assert_int_equal(reply.tokens.count, cases[i].reply.count);
        assert_memory_equal(reply.tokens.ids, cases[i].reply.ids,
                            reply.tokens.count * sizeof(Token));
        token_list_free(&reply.tokens);
    }
    engine_close_stream(&doomed[0]);
    engine_close(&engine);
}

// Each starts on one page and needs three, and the cache has four.
TEST(a_preempted_seeded_request_equals_its_solo_run) {
    Engine *engine = open_engine((EngineOptions){.kv_cache_memory_bytes = 4 * 64 * 2048});
    Request request = request_for(&cases[0], 150);
    request.sampling.temperature = 1.5F;
    request.has_seed = request.ignore_eos = true;
    assert_in_range(request.prompt_count, 1, 40);
    Stream *stream = submit(engine, request);
    Reply solo = read_reply(&stream);
    assert_int_equal(solo.finish, FINISH_LENGTH);

    Stream *streams[4];
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        request.seed = i == 0;
        streams[i] = submit(engine, request);
    }
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        Reply reply = read_reply(&streams[i]);
        assert_int_equal(reply.tokens.count, 150);
        assert_int_equal(memcmp(reply.tokens.ids, solo.tokens.ids, 150 * sizeof(Token)) == 0,
                         i != 0);
        token_list_free(&reply.tokens);
    }
    const EngineStats stats = engine_stats(engine);
    assert_true(stats.running == 0 && stats.waiting == 0 && stats.kv_pages_used == 0);
    token_list_free(&solo.tokens);
    engine_close(&engine);
}

TEST(a_cancelled_prompt_stops_within_one_chunk) {
    enum {
        CHUNK = 16,
        LENGTH = 100000
    };
    static const Token prompt[LENGTH];
    Engine *engine = open_engine((EngineOptions){.max_num_batched_tokens = CHUNK});
    Stream *stream = submit(engine, (Request){prompt, LENGTH, .max_tokens = 1, .sampling = greedy});
    Event event;
    while (engine_stats(engine).step_tokens == 0)
        assert_false(engine_next_event(stream, 1, &event));
    engine_close_stream(&stream);
    const uint64_t computed = engine_stats(engine).step_tokens;
    while (engine_stats(engine).running > 0)
        usleep(1000);
    assert_in_range(engine_stats(engine).step_tokens, computed, computed + CHUNK);
    assert_int_equal(engine_stats(engine).kv_pages_used, 0);
    engine_close(&engine);
}

TEST(min_tokens_holds_off_the_end_and_zero_tokens_only_score) {
    Engine *engine = open_engine((EngineOptions){0});
    Request request = request_for(&cases[0], (int)cases[0].reply.count + 5);
    request.min_tokens = request.max_tokens;
    Stream *stream = submit(engine, request);
    Reply reply = read_reply(&stream);
    assert_int_equal(reply.tokens.count, request.max_tokens);
    assert_int_equal(reply.finish, FINISH_LENGTH);
    token_list_free(&reply.tokens);

    for (int scored = 0; scored < 2; scored++) {
        request = request_for(&cases[0], 0);
        request.prompt_logprobs = scored;
        stream = submit(engine, request);
        reply = read_reply(&stream);
        assert_int_equal(reply.tokens.count, 0);
        assert_int_equal(reply.prompt_scores, scored * (cases[0].prompt.count - 1));
    }
    engine_close(&engine);
}

static void assert_refused(Engine *engine, Request request, const char *words) {
    Stream *stream;
    assert_fails(engine_submit(engine, &request, &stream, &error), STATUS_INVALID, words);
}

TEST(a_bad_request_is_refused_by_field) {
    Engine *engine = open_engine((EngineOptions){.max_model_len = 100});
    const Request good = request_for(&cases[0], 1);
    Request bad;
#define ASSERT_REFUSED(change, words) (bad = good, (change), assert_refused(engine, bad, words))
    ASSERT_REFUSED(bad.prompt_count = 0, "the prompt is empty");
    ASSERT_REFUSED(bad.max_tokens = INT32_MAX, "maximum context length is 100");
    ASSERT_REFUSED(bad.max_tokens = -2, "max_tokens");
    ASSERT_REFUSED(bad.min_tokens = 2, "min_tokens");
    ASSERT_REFUSED(bad.sampling.temperature = NAN, "temperature");
    ASSERT_REFUSED(bad.sampling.top_p = 0, "top_p");
    ASSERT_REFUSED(bad.sampling.repetition_penalty = 0, "repetition_penalty");
    ASSERT_REFUSED(bad.top_logprobs = 1 << 20, "logprobs");
    const Token outside = 1024;
    const TokenScore negative = {-1, 0};
    ASSERT_REFUSED((bad.prompt = &outside, bad.prompt_count = 1), "the prompt holds");
    ASSERT_REFUSED((bad.stop_token_ids = &outside, bad.stop_token_count = 1), "stop_token_ids");
    ASSERT_REFUSED((bad.logit_bias = &negative, bad.logit_bias_count = 1), "logit_bias");
    engine_close(&engine);
}

// Returns the phases in which any node worked, as bits.
static unsigned assert_time_adds_up(const StepProfile *profile, int nodes) {
    unsigned worked = 0;
    assert_int_equal(profile->node_count, nodes);
    for (const NodeProfile *node = profile->nodes; node < profile->nodes + nodes; node++) {
        double seconds = 0;
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            assert_true(node->phases[phase].work >= 0 && node->phases[phase].wait >= 0);
            seconds += node->phases[phase].work + node->phases[phase].wait;
            worked |= (unsigned)(node->phases[phase].work > 0) << phase;
        }
        assert_true(fabs(seconds / node->threads - profile->forward_seconds) < 1e-6);
    }
    return worked;
}

static void assert_profile(EngineOptions options, int nodes, unsigned idle_phases) {
    options.no_prefix_caching = true;
    options.load_format = LOAD_DUMMY;
    options.hf_overrides = json_literal( // heads enough for two slices
        "{\"text_config\": {\"num_key_value_heads\": 2, \"linear_num_key_heads\": 2}}");
    Engine *engine = open_engine(options);
    static EngineProfile profile;
    for (int round = 0; round < 3; round++) {
        Request request = request_for(&cases[0], 4);
        request.ignore_eos = true;
        Stream *stream = submit(engine, request);
        Reply reply = read_reply(&stream);
        token_list_free(&reply.tokens);
        engine_take_profile(engine, &profile);
        assert_int_equal(profile.prefill.tokens, round > 0 ? cases[0].prompt.count : 0);
        assert_int_equal(profile.decode.steps, round > 0 ? 3 : 0);
    }
    const unsigned expected = ((1U << PHASE_COUNT) - 1) & ~(idle_phases | 1U << PHASE_OFFLOAD);
    assert_int_equal(assert_time_adds_up(&profile.prefill, nodes), expected);
    const unsigned of_batches = 1U << PHASE_PACK | 1U << PHASE_ROUTING;
    assert_int_equal(assert_time_adds_up(&profile.decode, nodes), expected & ~of_batches);
    engine_close(&engine);
}

TEST(a_profile_accounts_for_all_of_each_threads_time) {
    const char *sockets = "package:2 numa:1(memory=4GB) core:1 pu:1";
    assert_profile((EngineOptions){.threads = 1}, 1, 1U << PHASE_EXCHANGE | 1U << PHASE_PIPELINE);
    assert_profile((EngineOptions){.topology = sockets, .placement = STRATEGY_SLICE}, 2,
                   1U << PHASE_PIPELINE);
    assert_profile((EngineOptions){.topology = sockets, .placement = STRATEGY_LAYER}, 2, 0);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crowded_requests_each_get_their_own_reply),
        cmocka_unit_test(a_preempted_seeded_request_equals_its_solo_run),
        cmocka_unit_test(a_cancelled_prompt_stops_within_one_chunk),
        cmocka_unit_test(min_tokens_holds_off_the_end_and_zero_tokens_only_score),
        cmocka_unit_test(a_bad_request_is_refused_by_field),
        cmocka_unit_test(a_profile_accounts_for_all_of_each_threads_time),
    };
    return cmocka_run_group_tests(tests, read_cases, free_cases);
}
