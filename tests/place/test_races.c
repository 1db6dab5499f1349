// A short run of the whole forward pass under each strategy, for ThreadSanitizer to watch.
#include "engine/base/log.h"
#include "tests/model/subject.h"

TEST(the_forward_pass_has_no_race) {
    for (Strategy strategy = STRATEGY_SLICE; strategy < STRATEGY_END; strategy++) {
        Subject subject;
        const EngineOptions options = {.placement = strategy, .dtype = DTYPE_FLOAT32};
        subject_open(&subject, fixtures[0], options, "3,2/1,4");
        assert_logprobs(&subject, (Feed){.copies = 2, .chunks = {1, -6}, .count = 12},
                        subject.logprobs);
        assert_logprobs(&subject, in_chunks(165), subject.logprobs);
        subject_close(&subject);
    }
}

int main(void) {
    log_set_level(LOG_WARNING);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_forward_pass_has_no_race)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
