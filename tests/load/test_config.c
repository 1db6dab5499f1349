#include <math.h>

#include "engine/load/config/config.h"
#include "tests/folder.h"
#include "tests/options.h"

static const char flat[] = "bench/35b-geometry", nested[] = "tests/fixtures/miniature";

static ModelConfig config;
static GenerationConfig generation;

static void read_config(const char *folder, const char *overrides) {
    assert_ok(config_read(folder, json_literal(overrides), &config, &generation, &error));
}

TEST(overrides_reach_into_text_config) {
    read_config(nested, "{\"num_hidden_layers\": 3}");
    assert_int_equal(config.layers_of_kind[LAYER_DELTA], 3);
    assert_int_equal(config.layers_of_kind[LAYER_ATTENTION], 0);
    read_config(nested, "{\"text_config\": {\"num_experts\": 5}}");
    assert_int_equal(config.ffn.experts, 5);
    assert_int_equal(config.layer_count, 4);
}

// The published override slows pairs 14 to 22 by degrees, and scales by 1 + 0.1 ln 4.
TEST(yarn_follows_the_published_recipe_in_either_spelling) {
    const char *const overrides[] = {
        "{\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 4.0,"
        " \"original_max_position_embeddings\": 262144}}",
        "{\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}}",
    };
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        read_config(nested, overrides[i]);
        assert_int_equal(config.max_positions, 4 * 262144);
        assert_int_equal(config.attention.rope_pairs, 32);
        assert_float_equal(config.attention.rope_scale, 1.138629, 1e-6);
        for (int j = 0; j < 32; j++) {
            const double slowed = fmin(1, fmax(0, (j - 14) / 8.0));
            const double expected = pow(10, -7.0 * j / 32) * (1 - slowed + slowed / 4);
            assert_float_equal((float)(config.attention.rope_frequencies[j] / expected), 1, 1e-6);
        }
    }
}

TEST(sampling_comes_from_the_checkpoint_or_the_family) {
    read_config(nested, NULL);
    assert_int_equal(generation.eos_count, 2);
    read_config(flat, NULL);
    assert_int_equal(generation.sampling.top_k, 20);
    read_config("tests/fixtures/tiny-llama", NULL);
    assert_int_equal(generation.sampling.top_k, 0);

    char *folder = folder_create();
    folder_write(
        folder, "config.json",
        "\xEF\xBB\xBF{\"model_type\": \"llama\", \"vocab_size\": 9, \"hidden_size\": 32,\r\n"
        "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"eos_token_id\": 7,\r\n"
        "\"intermediate_size\": 16, \"max_position_embeddings\": 99}");
    folder_write(folder, "generation_config.json", "{\"temperature\": 0.5, \"eos_token_id\": [3]}");
    read_config(folder, NULL);
    assert_true(generation.sampling.temperature == 0.5F && generation.sampling.top_p == 1);
    assert_true(generation.eos_count == 2 && generation.eos[0] == 3 && generation.eos[1] == 7);

    folder_write(folder, "generation_config.json", "{\"top_p\": 7}");
    assert_fails(config_read(folder, NULL, &config, &generation, &error), STATUS_INVALID,
                 "generation_config.json: top_p is 7");
    folder_write(folder, "generation_config.json", "{\"eos_token_id\": [3, 4.0]}");
    assert_fails(config_read(folder, NULL, &config, &generation, &error), STATUS_INVALID,
                 "generation_config.json: eos_token_id holds");
    folder_remove(folder);
}

TEST(an_override_of_rope_wins_in_either_spelling) {
    char *folder = folder_create();
    folder_write(folder, "config.json",
                 "{\"model_type\": \"llama\", \"vocab_size\": 9, \"hidden_size\": 32,"
                 "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"intermediate_size\": 16,"
                 "\"max_position_embeddings\": 99, \"rope_parameters\": {\"rope_theta\": 100},"
                 "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2}}");
    read_config(folder, "{\"rope_parameters\": {\"factor\": 4}}");
    assert_int_equal(config.max_positions, 4 * 99);
    read_config(folder, "{\"rope_parameters\": {\"rope_type\": \"default\"}, \"rope_theta\": 256}");
    assert_int_equal(config.max_positions, 99);
    assert_float_equal(config.attention.rope_frequencies[1], 0.5, 1e-6); // 256 ** (-2 / 16)
    read_config(folder, "{\"rope_scaling\": null}");
    assert_int_equal(config.max_positions, 99);
    folder_remove(folder);
}

TEST(a_window_that_is_in_use_limits_the_context) {
    read_config("tests/fixtures/tiny-llama", "{\"sliding_window\": 24}");
    assert_int_equal(config.max_positions, 24);
    read_config("tests/fixtures/tiny-qwen3",
                "{\"sliding_window\": 24, \"use_sliding_window\": false}");
    assert_true(config.max_positions > 24);
}

TEST(what_cannot_be_run_is_refused_by_name) {
    static const struct {
        const char *overrides;
        Status status;
        const char *words;
    } cases[] = {
        {"{\"architectures\": [\"GPT2LMHeadModel\"]}", STATUS_UNSUPPORTED, "GPT2LMHeadModel"},
        {"{\"rope_scaling\": {\"rope_type\": \"llama3\"}}", STATUS_UNSUPPORTED, "\"llama3\""},
        {"{\"attention_bias\": true}", STATUS_UNSUPPORTED, "attention_bias"},
        {"{\"hidden_act\": \"gelu\"}", STATUS_UNSUPPORTED, "hidden_act"},
        {"{\"hidden_size\": 100}", STATUS_INVALID,
         "hidden_size is 100; it must be a multiple of 16"},
        {"{\"vocab_size\": \"9\"}", STATUS_INVALID, "vocab_size is \"9\""},
        {"{\"vocab_size\": 1e30}", STATUS_INVALID, "vocab_size"},
        {"{\"eos_token_id\": \"<|im_end|>\"}", STATUS_INVALID, "eos_token_id holds"},
        {"{\"num_experts\": null}", STATUS_INVALID, "num_experts is missing"},
        {"{\"num_experts_per_tok\": 9}", STATUS_INVALID, "from 1 to 8"},
        {"{\"num_key_value_heads\": 0}", STATUS_INVALID, "num_key_value_heads is 0"},
        {"{\"num_key_value_heads\": 3}", STATUS_INVALID, "num_attention_heads is 2"},
        {"{\"linear_num_key_heads\": 3}", STATUS_INVALID, "linear_num_value_heads is 2"},
        {"{\"num_hidden_layers\": 5}", STATUS_INVALID, "for layer 4"},
        {"{\"rope_parameters\": {\"partial_rotary_factor\": 0}}", STATUS_INVALID, "whole pairs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(
            config_read(nested, json_literal(cases[i].overrides), &config, &generation, &error),
            cases[i].status, cases[i].words);
}

TEST(each_familys_variants_are_refused_by_name) {
    static const struct {
        const char *fixture, *overrides, *words;
    } cases[] = {
        {"qwen3", "{\"use_sliding_window\": true, \"sliding_window\": 8, \"max_window_layers\": 1}",
         "sliding"},
        {"qwen3", "{\"layer_types\": [\"sliding_attention\"]}", "layer_types"},
        {"qwen3-moe", "{\"dual_chunk_attention_config\": {\"chunk_size\": 8}}", "dual_chunk"},
        {"qwen3", "{\"is_causal\": false}", "is_causal"},
        {"qwen3", "{\"attention_bias\": true}", "attention_bias"},
        {"qwen3-moe", "{\"use_sliding_window\": true, \"sliding_window\": 8}", "sliding"},
        {"qwen3-moe", "{\"mlp_only_layers\": [1]}", "mlp_only_layers"},
        {"qwen3-moe", "{\"decoder_sparse_step\": 2}", "decoder_sparse_step"},
        {"qwen3-moe", "{\"norm_topk_prob\": 1}", "norm_topk_prob"},
        {"qwen3-next", "{\"mlp_only_layers\": [0]}", "mlp_only_layers"},
        {"qwen3-next", "{\"decoder_sparse_step\": 2}", "decoder_sparse_step"},
        {"qwen3-next", "{\"attention_bias\": true}", "attention_bias"},
        {"granite", "{\"attention_bias\": true}", "attention_bias"},
        {"granite", "{\"logits_scaling\": 0}", "logits_scaling"},
        {"granite", "{\"residual_multiplier\": \"1\"}", "residual_multiplier"},
        {"granite", "{\"embedding_multiplier\": 1e300}", "embedding_multiplier"},
        {"granite", "{\"num_local_experts\": 0}", "num_local_experts"},
        {"granite", "{\"architectures\": [\"GraniteMoeSharedForCausalLM\"]}", "GraniteMoeShared"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *folder = mem_format("tests/fixtures/tiny-%s", cases[i].fixture);
        Error error;
        const Status status =
            config_read(folder, json_literal(cases[i].overrides), &config, &generation, &error);
        if (status == STATUS_OK || !strstr(error.message, cases[i].words))
            fail_msg("%s with %s is not refused by name", folder, cases[i].overrides);
        free(folder);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overrides_reach_into_text_config),
        cmocka_unit_test(yarn_follows_the_published_recipe_in_either_spelling),
        cmocka_unit_test(sampling_comes_from_the_checkpoint_or_the_family),
        cmocka_unit_test(an_override_of_rope_wins_in_either_spelling),
        cmocka_unit_test(a_window_that_is_in_use_limits_the_context),
        cmocka_unit_test(what_cannot_be_run_is_refused_by_name),
        cmocka_unit_test(each_familys_variants_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
