// The tuning profile: its stored format, and what it does to a model on each tier.
#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/runtime/tuning.h"
#include "tests/folder.h"
#include "tests/model/subject.h"
#include "tests/tiers.h"

static const char version_1[] = "tests/fixtures/tuning/version-1.json";

static const Tier *tier;
static char *path;

TEST(version_1_is_read_whole_and_written_the_same) {
    Tuning tuning;
    assert_ok(tuning_read(version_1, &tuning, &error));
    assert_string_equal(tuning.cpu, "Intel(R) Xeon(R) 6767P, family 6, model 173");
    assert_string_equal(tuning.tier->name, "amx");
    Setup setup = {.huge_pages = true};
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        knob_set(&setup, knob, tuning.values[knob]);
    const Kernels *kernels = &setup.kernels;
    assert_int_equal(kernels->matmul_bf16.vector_rows, 6);
    assert_int_equal(kernels->codes_bf16.vector_rows, 6);
    assert_int_equal(kernels->codes_int8.vector_rows, 12);
    assert_int_equal(kernels->most_int8_rows, 48);
    assert_int_equal(kernels->most_fp8_rows, 3);
    assert_int_equal(kernels->matmul_bf16.block_bytes, 825 * 1024);
    assert_int_equal(kernels->codes_int8.block_bytes, 450 * 1024);
    assert_int_equal(kernels->codes_bf16.block_bytes, 1650 * 1024);
    assert_int_equal(kernels->most_byte_rows, 24);
    assert_int_equal(kernels->most_float_rows, 16);
    assert_int_equal(kernels->matmul_int16.block_bytes, 200 * 1024);
    assert_int_equal(kernels->codes_int8.prefetch_bytes, 1024);
    assert_true(setup.with_onednn && !setup.huge_pages);

    Buffer stored = {0}, written = {0};
    assert_ok(tuning_save(&tuning, path, &error));
    assert_ok(file_read(version_1, SIZE_MAX, &stored, &error));
    assert_ok(file_read(path, SIZE_MAX, &written, &error));
    assert_string_equal(written.data, stored.data);
    buffer_free(&stored);
    buffer_free(&written);
}

static void open_tuned(Subject *subject, const char *fixture, const Tuning *tuning,
                       EngineOptions options) {
    assert_ok(tuning_save(tuning, path, &error));
    options.tuning = path;
    options.isa = tier;
    options.threads = is_emulated() ? 1 : 2;
    subject_open(subject, fixture, options, NULL);
    assert_ptr_equal(subject->runtime.tier, tier);
}

TEST(values_reach_the_model_unless_a_flag_decides) {
    Tuning tuning = tuning_empty(tier);
    tuning.values[KNOB_BF16_BLOCK] = 7;
    tuning.values[KNOB_ONEDNN] = tier->base != NULL; // whose BF16 oneDNN may lack
    tuning.values[KNOB_HUGE_PAGES] = false;
    for (int flags = 0; flags < 2; flags++) {
        Subject subject;
        open_tuned(&subject, "tiny-dense", &tuning,
                   (EngineOptions){.prefill_gemm = flags ? GEMM_TESSERA : GEMM_TUNED,
                                   .huge_pages = flags});
        const Placement *placement = subject.runtime.placement;
        const Matrix *down = &placement->replicas->model->parts->layers->dense.down;
        assert_int_equal(down->kernel->block_bytes, 7 * 1024);
        assert_int_equal(down->shards->onednn_blocks != NULL, !flags && tier->base != NULL);
        assert_int_equal(placement->plan.huge_pages, flags);
        subject_close(&subject);
    }
}

TEST(another_machines_values_do_not) {
    Tuning others[] = {tuning_empty(tier), tuning_empty(tier[1].name ? tier + 1 : tiers)};
    others[0].cpu[0] = '!';
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        others[i].values[KNOB_HUGE_PAGES] = false;
        assert_ok(tuning_save(&others[i], path, &error));
        Setup setup;
        assert_ok(tuning_resolve(&(EngineOptions){.tuning = path}, tier, &setup, &error));
        assert_true(setup.huge_pages);
    }
}

TEST(results_stay_right_at_the_ends_of_every_range) {
    static const char *const names[] = {"tiny-moe", "quantized/gguf-k-quants", "quantized/ct-fp8"};
    // Bits choose the end for thresholds of tiles, for the other thresholds, and for sizes.
    static const int corners[] = {0, 3, 5, 6};
    for (size_t c = 0; c < (is_emulated() ? 2 : COUNT_OF(corners)); c++) {
        Tuning tuning = tuning_empty(tier);
        for (Knob knob = 0; knob < KNOB_ONEDNN; knob++) {
            const int bit = knob <= KNOB_INT8_VECTOR_ROWS   ? 1
                            : knobs[knob].unit == UNIT_ROWS ? 2
                                                            : 4;
            tuning.values[knob] = corners[c] & bit ? knobs[knob].most : knobs[knob].least;
        }
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            Subject subject;
            open_tuned(&subject, names[i], &tuning, (EngineOptions){0});
            // A large batch, and then one row.
            assert_kl_bound(&subject, in_chunks(subject.count - 1), subject.logprobs);
            if (!is_emulated())
                assert_kl_bound(&subject, in_chunks(-7), subject.logprobs);
            subject_close(&subject);
        }
    }
}

static int run_tier(const Tier *tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_is_read_whole_and_written_the_same),
        cmocka_unit_test(values_reach_the_model_unless_a_flag_decides),
        cmocka_unit_test(another_machines_values_do_not),
        cmocka_unit_test(results_stay_right_at_the_ends_of_every_range),
    };
    tier = tested;
    char *folder = folder_create();
    path = mem_format("%s/tuning.json", folder);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(path);
    folder_remove(folder);
    return failures;
}

int main(int argc, char **argv) {
    log_set_level(LOG_ERROR);
    return for_each_tier(argc, argv, run_tier);
}
