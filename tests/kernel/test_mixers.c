#include <stdlib.h>

#include "engine/base/memory.h"
#include "tests/kernel/harness.h"

enum {
    PAGES = 3
};

typedef void Attend(const AttendArgs *args);
typedef void Delta(const DeltaArgs *args);

// What a kernel that splits its factors may lose beyond FP32's error. The two parts of a factor are
// within 2^-17 of it, and the errors of a sum's terms add as squares. With high parts alone, the
// errors would be 500 times as large.
//
// In attention one factor is split. A score's terms have a root sum of squares of 4, and the
// weights are split too. In the delta rule both are, the product of their low parts (2^-16) is left
// out, and the terms' root sum of squares is below 1.
static const float attention_split_error = (4 + 1) * 0x1p-17F;
static const float delta_split_error = 2 * 0x1p-17F + 0x1p-16F;

// Query i sees the first `first_visible + i` tokens. Returns [count][head_size].
static float *attend_pages(Attend *attend, AttendArgs args, int first_visible,
                           void *const keys[PAGES], void *const values[PAGES]) {
    float maxima[MAX_QUERIES], totals[MAX_QUERIES] = {0};
    int visible[MAX_QUERIES];
    for (int i = 0; i < args.count; i++)
        maxima[i] = NO_SCORE;
    args.sums = mem_alloc(args.count * args.head_size, sizeof *args.sums);
    args.maxima = maxima;
    args.totals = totals;
    args.visible = visible;

    for (int page = PAGES - 1; page >= 0; page--) { // so that some start on a page they cannot see
        for (int i = 0; i < args.count; i++)
            visible[i] = MAX(0, MIN(PAGE_TOKENS, first_visible + i - page * PAGE_TOKENS));
        args.keys = keys[page];
        args.values = values[page];
        attend(&args);
    }
    for (int i = 0; i < args.count * args.head_size; i++)
        args.sums[i] /= totals[i / args.head_size];
    return args.sums;
}

static void *random_page(KvType type, KvHalf half, int head_size, int seen_tokens) {
    void *page = mem_alloc(kv_half_bytes(type, head_size), 1);
    for (int token = 0; token < PAGE_TOKENS; token++) {
        float *x = random_floats(head_size, token < seen_tokens ? 1 : NAN);
        for (int i = KV_GROUP; i < head_size; i++) // so that groups have different scales
            x[i] /= 3;
        kv_store(type, half, page, head_size, token, x);
        free(x);
    }
    return page;
}

static void compare_attention(Attend *tested, KvType type, int count, int head_size,
                              int first_visible) {
    void *keys[PAGES], *values[PAGES];
    for (int page = 0; page < PAGES; page++) {
        const int seen = first_visible + count - 1 - page * PAGE_TOKENS;
        keys[page] = random_page(type, KV_KEYS, head_size, seen);
        values[page] = random_page(type, KV_VALUES, head_size, seen);
    }
    float *queries = random_floats(count * head_size, 12 / sqrtf((float)head_size));
    const AttendArgs args = {
        .queries = queries, .type = type, .count = count, .head_size = head_size};
    float *expected = attend_pages(harness.reference.attend, args, first_visible, keys, values);
    float *actual = attend_pages(tested, args, first_visible, keys, values);
    const float tolerance =
        2e-5F + (tested == harness.tested.attend_split ? attention_split_error : 0);
    assert_close(actual, expected, count * head_size, tolerance,
                 "type %d, %d queries of %d, from %d", type, count, head_size, first_visible);

    for (int i = 0; i < count; i += 1 + count / 3) { // alone, a query has the same bits
        const AttendArgs one = {queries + i * head_size, .type = type, .count = 1,
                                .head_size = head_size};
        float *alone = attend_pages(tested, one, first_visible + i, keys, values);
        assert_close(actual + i * head_size, alone, head_size, 0, "query %d of %d", i, count);
        free(alone);
    }

    free(queries);
    free(expected);
    free(actual);
    for (int page = 0; page < PAGES; page++) {
        free(keys[page]);
        free(values[page]);
    }
}

static void sweep_attention(Attend *tested, bool with_f32) {
    static const int counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 32, 33, 49, MAX_QUERIES};
    static const int visible[] = {1, 15, 16, 17, 63, 64, 65, 128, 25, 31, 33};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const int count = counts[i], size = 16 + i % 3 * 16;
        compare_attention(tested, KV_BF16, count, 16 + i % 5 * 16, visible[i % COUNT_OF(visible)]);
        compare_attention(tested, KV_INT8, count, 32 + size, visible[(i + 2) % COUNT_OF(visible)]);
        if (with_f32)
            compare_attention(tested, KV_F32, count, size, visible[(i + 5) % COUNT_OF(visible)]);
    }
    compare_attention(tested, KV_INT8, 8, MAX_HEAD_SIZE, 100);
    compare_attention(tested, KV_BF16, 8, MAX_HEAD_SIZE, 100);
}

TEST(attention_matches_and_ignores_unseen_tokens) {
    sweep_attention(harness.tested.attend, true);
}

TEST(split_attention_matches_and_ignores_unseen_tokens) {
    if (!harness.tested.attend_split)
        skip();
    sweep_attention(harness.tested.attend_split, false);
    compare_attention(harness.tested.attend_split, KV_BF16, MAX_QUERIES, MAX_HEAD_SIZE, 10);
}

static void compare_delta(Delta *tested, int tokens, int keys, int values) {
    const size_t stride = 2 * keys + values, out_stride = values + 3;
    float *qkv = random_floats(tokens * stride, 1.7F / sqrtf((float)keys));
    float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
    for (int t = 0; t < tokens; t++) {
        // Mostly slow, so that the old state matters; once in a while total.
        decay[t] = t == 20 ? 0 : 1 - 0.1F * (float)random_unit(&harness.random);
        beta[t] = (float)random_unit(&harness.random);
    }
    DeltaArgs expected = {
        .state = random_floats(keys * values, 1),
        .q = qkv,
        .k = qkv + keys,
        .v = qkv + 2 * keys,
        .decay = decay,
        .beta = beta,
        .out = random_floats(tokens * out_stride, 1),
        .stride = stride,
        .out_stride = out_stride,
        .tokens = tokens,
        .key_size = keys,
        .value_size = values,
    };
    DeltaArgs actual = expected;
    actual.state = mem_copy(expected.state, keys * values, sizeof(float));
    actual.out = mem_copy(expected.out, tokens * out_stride, sizeof(float));

    DeltaArgs single = actual;
    single.state = mem_copy(expected.state, keys * values, sizeof(float));
    single.tokens = 1;

    harness.reference.delta_recurrent(&expected);
    tested(&actual);
    const float tolerance = 5e-6F + (tested == harness.tested.delta_split ? delta_split_error : 0);
    assert_close(actual.out, expected.out, tokens * out_stride, tolerance,
                 "out of %d tokens, %d by %d", tokens, keys, values);
    assert_close(actual.state, expected.state, keys * values, tolerance,
                 "state of %d tokens, %d by %d", tokens, keys, values);

    // Token by token, the recurrent kernel gives the same bits.
    for (int t = 0; t < tokens && tested == harness.tested.delta_recurrent; t++) {
        single.out = expected.out;
        tested(&single);
        assert_close(actual.out + t * out_stride, single.out, values, 0, "token %d", t);
        single.q += stride, single.k += stride, single.v += stride, single.decay++, single.beta++;
        if (t == tokens - 1)
            assert_close(actual.state, single.state, keys * values, 0, "the state");
    }
    free(single.state);
    free(qkv);
    free(expected.state);
    free(expected.out);
    free(actual.state);
    free(actual.out);
}

static void sweep_delta(Delta *tested) {
    static const int tokens[] = {1, 2, 4, 5, 7, 15, 16, 17, 31, DELTA_CHUNK};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        compare_delta(tested, tokens[i], 16, 48);
        compare_delta(tested, tokens[i], 48, 32);
    }
    compare_delta(tested, 19, 128, 128);
    compare_delta(tested, 2, MAX_HEAD_SIZE, MAX_HEAD_SIZE);
}

TEST(recurrent_delta_matches) {
    sweep_delta(harness.tested.delta_recurrent);
}

TEST(chunked_delta_matches) {
    sweep_delta(harness.tested.delta_chunked);
}

TEST(split_delta_matches) {
    if (!harness.tested.delta_split) {
        skip();
        return; // the analyzer cannot tell that skip() leaves
    }
    sweep_delta(harness.tested.delta_split);
    compare_delta(harness.tested.delta_split, 9, 32, 16);
    compare_delta(harness.tested.delta_split, 16, 64, 64);
    compare_delta(harness.tested.delta_split, DELTA_CHUNK, MAX_HEAD_SIZE, 80);
}

TEST(convolution_matches) {
    enum {
        TOKENS = 5,
        CHANNELS = 48
    };
    for (int taps = 1; taps <= 4; taps++) {
        float *in = random_floats((taps - 1 + TOKENS) * CHANNELS, 4);
        float *weights = random_floats(taps * CHANNELS, 1);
        float expected[TOKENS * CHANNELS], actual[TOKENS * CHANNELS];
        harness.reference.conv_silu(&(ConvArgs){expected, in, weights, TOKENS, CHANNELS, taps});
        harness.tested.conv_silu(&(ConvArgs){actual, in, weights, TOKENS, CHANNELS, taps});
        assert_close(actual, expected, COUNT_OF(actual), 2e-6F, "%d taps", taps);
        free(in);
        free(weights);
    }
}

int run_mixer_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_matches_and_ignores_unseen_tokens),
        cmocka_unit_test(split_attention_matches_and_ignores_unseen_tokens),
        cmocka_unit_test(recurrent_delta_matches),
        cmocka_unit_test(chunked_delta_matches),
        cmocka_unit_test(split_delta_matches),
        cmocka_unit_test(convolution_matches),
    };
    return cmocka_run_group_tests_name("mixers", tests, NULL, NULL);
}
