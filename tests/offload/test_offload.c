// Logits with matrices on a device, through whichever module $TESSERA_OFFLOAD_MODULE names.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/options.h"

static const Feed feed = {.copies = 2, .chunks = {-3, 20}, .count = 24};

static size_t host_bytes(const Subject *subject) {
    return capacity_needs(subject->runtime.placement, 0).weights;
}

// Of the matrices on the device, as BF16.
static size_t device_bytes(const Subject *subject) {
    const Model *model = subject->runtime.placement->replicas->model;
    size_t bytes = matrix_device_bytes(&model->head);
    for (int layer = 0; layer < model->config.layer_count; layer++) {
        const Matrix *dense[MAX_DENSE_MATRICES];
        for (int i = layer_dense_matrices(&model->parts->layers[layer], dense); i-- > 0;)
            bytes += matrix_device_bytes(dense[i]);
    }
    return bytes;
}

TEST(each_subset_matches_transformers_and_leaves_the_hosts_memory) {
    static const unsigned subsets[] = {OFFLOAD_HEAD, OFFLOAD_DENSE, OFFLOAD_DENSE | OFFLOAD_HEAD};
    for (int fixture = 0; fixture < FIXTURE_COUNT; fixture++) {
        Subject plain;
        subject_open(&plain, fixtures[fixture], (EngineOptions){.dtype = DTYPE_FLOAT32}, "2");
        for (size_t i = 0; i < COUNT_OF(subsets); i++) {
            Subject subject;
            subject_open(&subject, fixtures[fixture],
                         (EngineOptions){.dtype = DTYPE_FLOAT32, .offload = subsets[i]}, "2");
            assert_logprobs(&subject, feed, subject.logprobs);

            const Model *model = subject.runtime.placement->replicas->model;
            const Layer *layer = model->parts->layers;
            assert_int_equal(model->head.device_stream != NULL, i != 1);
            const Matrix *dense[MAX_DENSE_MATRICES];
            for (int m = layer_dense_matrices(layer, dense); m-- > 0;)
                assert_int_equal(dense[m]->device_stream != NULL, i != 0);
            assert_true(!layer->experts ||
                        (!layer->router.device_stream && !layer->experts->down.device_stream));
            const size_t copied = model->config.tied_head ? matrix_device_bytes(&model->head) : 0;
            assert_true(host_bytes(&subject) + device_bytes(&subject) - copied <=
                        host_bytes(&plain));
            subject_close(&subject);
        }
        subject_close(&plain);
    }
}

TEST(every_strategy_matches_transformers) {
    for (int run = 0; run < FIXTURE_COUNT * STRATEGIES; run++) {
        Subject subject;
        const EngineOptions options = {.dtype = DTYPE_FLOAT32,
                                       .offload = OFFLOAD_HEAD | OFFLOAD_DENSE,
                                       .placement = nth_strategy(run)};
        subject_open(&subject, fixtures[run / STRATEGIES], options, "2,1/1,1");
        Feed feeds[] = {feed, {.copies = 1, .chunks = {70}, .count = 72}};
        for (size_t i = 0; i < COUNT_OF(feeds); i++) {
            feeds[i].replica = subject.runtime.placement->plan.replica_count - 1;
            assert_logprobs(&subject, feeds[i], subject.logprobs);
        }
        subject_close(&subject);
    }
}

TEST(the_default_dtype_keeps_its_bound_also_with_quantized_weights) {
    const char *const names[] = {fixtures[0], "quantized/fp8-block", "quantized/modelopt-nvfp4",
                                 "quantized/gguf-blocks", "quantized/ordered-ct-w4a16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Subject subject;
        subject_open(&subject, names[i], (EngineOptions){.offload = OFFLOAD_HEAD | OFFLOAD_DENSE},
                     "2");
        const double kl = assert_kl_bound(&subject, in_chunks(-60), subject.logprobs);
        print_message("%s: KL %.1e, within %.1e\n", names[i], kl, subject.kl_bound);
        subject_close(&subject);
    }
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_subset_matches_transformers_and_leaves_the_hosts_memory),
        cmocka_unit_test(every_strategy_matches_transformers),
        cmocka_unit_test(the_default_dtype_keeps_its_bound_also_with_quantized_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
