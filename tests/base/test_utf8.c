#include "engine/base/utf8.h"

#include "tests/unit.h"

// Expected texts are Python's bytes.decode(errors="replace").
TEST(bad_sequences_are_replaced_as_python_does) {
    Buffer out = {0};
    utf8_append_repaired(&out, STR("a\xF0\x9F\xA6 \xC0\x80 \xED\xA0\x80 é\xF4\x90 \xE4\xBD"));
    assert_str_equal(buffer_str(&out),
                     STR("a\uFFFD \uFFFD\uFFFD \uFFFD\uFFFD\uFFFD é\uFFFD\uFFFD \uFFFD"));
    buffer_free(&out);
}

TEST(only_a_valid_start_is_held_back) {
    assert_int_equal(utf8_complete_size(STR("a\xF0\x9F\xA6")), 1);
    assert_int_equal(utf8_complete_size(STR("a\xF0\x9F\xA6\x8A")), 5);
    assert_int_equal(utf8_complete_size(STR("a\xFF")), 2);
    assert_int_equal(utf8_complete_size(STR("")), 0);
}

TEST(messages_stay_on_one_line) {
    Error error;
    error_set(&error, "no %s", "é\n\x1B[2J\xFF");
    error_prefix(&error, "file %d", 1);
    assert_string_equal(error.message, "file 1: no é??[2J?");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_sequences_are_replaced_as_python_does),
        cmocka_unit_test(only_a_valid_start_is_held_back),
        cmocka_unit_test(messages_stay_on_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
