#include <stdio.h>
#include <unistd.h>

#include "engine/runtime/load_progress.h"
#include "engine/runtime/runtime.h"
#include "tests/unit.h"

// What a load of 3 GiB in 64 rounds writes to a file, if each takes `seconds`.
static void load(double seconds, char *text, size_t size) {
    FILE *file = tmpfile();
    const int saved = dup(STDERR_FILENO);
    dup2(fileno(file), STDERR_FILENO);
    const EngineOptions options = {0};
    LoadProgress progress = load_progress_start(&options, (size_t)3 << 30, true);
    for (int round = 1; round <= 64; round++) {
        progress.started -= seconds;
        progress.shown -= seconds;
        load_progress_update(&progress, round / 64.0);
    }
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(file);
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
}

TEST(a_slow_load_has_a_few_plain_lines) {
    char text[4096];
    load(100, text, sizeof text);
    assert_non_null(strstr(text, "tessera: loading and quantizing 3.0 GiB of weights\n"
                                 "tessera: 10% of 3.00 GiB, 95:"));
    int lines = 0;
    for (const char *at = text; *at; at++)
        lines += *at == '\n';
    assert_int_equal(lines, 1 + 9);
    assert_null(strchr(text, '\r'));
}

static Status fail_at_once(void *context, Error *error) {
    (void)context;
    return FAIL(error, STATUS_INVALID, "the tokenizer is broken");
}

static void note_share(void *context, double share) {
    *(double *)context = share;
}

TEST(a_failure_beside_the_load_stops_it) {
    double share = 0;
    const EngineOptions options = {.model = "tests/fixtures/tiny-moe",
                                   .threads = 1,
                                   .on_progress = note_share,
                                   .progress_context = &share};
    Runtime runtime = {0};
    assert_ok(runtime_prepare(&runtime, &options, &error));
    background_start(&runtime.beside, fail_at_once, NULL);
    assert_fails(background_finish(&runtime.beside, &error), STATUS_INVALID, "tokenizer");
    assert_fails(runtime_load(&runtime, &options, &error), STATUS_INVALID, "tokenizer");
    assert_true(share > 0 && share < 0.5);
    runtime_close(&runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_load_has_a_few_plain_lines),
        cmocka_unit_test(a_failure_beside_the_load_stops_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
