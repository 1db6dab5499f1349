#include <inttypes.h>

#include "tests/unit.h"

TEST(only_outside_strings_are_left_out) {
    const char outside[] = {'k', 'e', 'y'}; // with no NUL
    Error error;
    error_set(&error, "%s %.*s %-3d|%zu %.2f%% %" PRId64 " %c %*u %.2s%s", "own", 3, outside, -1,
              SIZE_MAX, 0.5, INT64_MIN, outside[0], 3, 7U, outside, "");
    assert_string_equal(error.message,
                        "own key -1 |18446744073709551615 0.50% -9223372036854775808 k   7 ke");
    assert_string_equal(error_redacted(),
                        "own ... -1 |18446744073709551615 0.50% -9223372036854775808 ...   7 ...");
}

TEST(a_wrapped_message_keeps_its_own_words) {
    char outside[] = "secret";
    Error inner, outer;
    error_set(&inner, "'%s' is bad", outside);
    error_prefix(&inner, "item %d of %s", 2, outside);
    error_set(&outer, "%s: %s; change it", "field", inner.message);
    assert_string_equal(outer.message, "field: item 2 of secret: 'secret' is bad; change it");
    assert_string_equal(error_redacted(), "field: item 2 of ...: '...' is bad; change it");

    // Of an earlier message, nothing is known any more.
    error_prefix(&inner, "again");
    assert_string_equal(error_redacted(), "again: ...");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_outside_strings_are_left_out),
        cmocka_unit_test(a_wrapped_message_keeps_its_own_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
