// Expected texts are Python's json.dumps(json.loads(text), ensure_ascii=False).
#include "engine/base/json_write.h"

#include <math.h>

#include "engine/base/sizes.h"
#include "tests/unit.h"

static void assert_written(const Json *value, const char *expected) {
    Buffer out = {0};
    json_write(&out, value);
    assert_str_equal(buffer_str(&out), str_from(expected));
    buffer_free(&out);
}

static void assert_rewritten(const char *text, const char *expected) {
    Json *root;
    assert_ok(json_parse(str_from(text), &root, &error));
    assert_written(root, expected);
    json_free(&root);
}

TEST(numbers_are_written_as_python_does) {
    assert_rewritten("[1,1.0,1e3,-0,-0.0,0.30000000000000004,1E-7,0.0001,1e15,1e16,123.456e1]",
                     "[1, 1.0, 1000.0, 0, -0.0, 0.30000000000000004, 1e-07, 0.0001, "
                     "1000000000000000.0, 1e+16, 1234.56]");
    assert_rewritten("[9007199254740993,123456789012345678901234567890,1e999]",
                     "[9007199254740993, 123456789012345678901234567890, Infinity]");
}

TEST(strings_keep_nuls_and_are_repaired) {
    assert_rewritten("{\"a\\u0000b\":\"c\\u0000d\\u0022\\u005c\\/\\n\\u001f\"}",
                     "{\"a\\u0000b\": \"c\\u0000d\\\"\\\\/\\n\\u001f\"}");
    assert_rewritten("\xEF\xBB\xBF\r\n\"\\ud83e\\udd8a \\u00E9\"\r\n", "\"🦊 é\"");
    assert_rewritten("\"cut \\ud83e\\n\\udd8a \xFF\xFE\"", "\"cut \uFFFD\\n\uFFFD \uFFFD\uFFFD\"");
}

TEST(what_is_not_json_is_refused) {
    const char *texts[] = {"",           "01",          "1.",        "-",    "2024-01-05",
                           "true story", "[1,]",        "{a}",       "[1 2", "\"a\nb\"",
                           "\"\\x\"",    "\"\\uZZZZ\"", "{\"a\" 1}", "NaN"};
    Json *root;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_fails(json_parse(str_from(texts[i]), &root, &error), STATUS_INVALID, "malformed");
    assert_fails(json_parse(STR("{\n  \"a\": ?}"), &root, &error), STATUS_INVALID,
                 "line 2, column 8");
}

TEST(nesting_is_bounded) {
    char text[2 * (JSON_MAX_DEPTH + 1)];
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    Json *root;
    assert_fails(json_parse((Str){text, sizeof text}, &root, &error), STATUS_INVALID, "nesting");
    assert_ok(json_parse((Str){text + 1, sizeof text - 2}, &root, &error));
    json_free(&root);
}

TEST(lookups_take_the_last_exact_key) {
    Json *root;
    assert_ok(json_parse(STR("{\"id\":2,\"id\":9223372036854775807,\"ID\":1,\"no\":null,"
                             "\"big\":9223372036854775808,\"real\":2.0}"),
                         &root, &error));
    int64_t number = 0;
    assert_true(json_to_int64(json_get(root, "id"), &number));
    assert_false(json_to_int64(json_get(root, "big"), &number));
    assert_false(json_to_int64(json_get(root, "real"), &number));
    assert_true(number == INT64_MAX);
    assert_null(json_get(root, "no"));
    assert_non_null(json_member(root, "no"));
    json_free(&root);
}

TEST(merging_descends_into_objects) {
    Json *target, *patch;
    assert_ok(json_parse(STR("{\"a\":{\"b\":1,\"c\":2},\"d\":[1]}"), &target, &error));
    assert_ok(json_parse(STR("{\"a\":{\"c\":3.0},\"d\":[2],\"e\":null}"), &patch, &error));
    assert_ok(json_merge(target, patch, &error));
    json_free(&patch);
    assert_written(target, "{\"a\": {\"b\": 1, \"c\": 3.0}, \"d\": [2], \"e\": null}");
    json_free(&target);
}

TEST(the_writer_places_commas_and_closes_what_is_open) {
    JsonWriter items = {0}, out = {0};
    json_put_integer(&items, NULL, INT64_MIN);
    json_put_count(&items, NULL, UINT64_MAX);
    json_begin_object(&out, NULL);
    json_put_items(&out, "some", json_finish(&items));
    json_put_items(&out, "none", STR(""));
    json_put_key(&out, STR("\"\0"));
    json_put_text(&out, NULL, NULL);
    json_begin_array(&out, "open");
    json_put_raw(&out, NULL, STR(""));
    json_put_rounded(&out, NULL, 2.0 / 3, 3);
    json_put_rounded(&out, NULL, NAN, 3);
    json_put_format(&out, NULL, "%d\n", 7);
    json_break_line(&out, 1);
    json_begin_object(&out, NULL);
    assert_str_equal(json_finish(&out),
                     STR("{\"some\":[-9223372036854775808,18446744073709551615],\"none\":[],"
                         "\"\\\"\\u0000\":null,\"open\":[0.667,null,\"7\\n\",\n {}]}"));
    buffer_free(&items.text);
    buffer_free(&out.text);
}

TEST(items_are_taken_from_anywhere) {
    Json *list;
    assert_ok(json_parse(STR("[1, 2, 3, 4]"), &list, &error));
    json_remove(list, json_next(json_first(list)));
    json_remove(list, json_next(json_next(json_first(list))));
    json_add(list, NULL, json_take(list, json_first(list)));
    assert_written(list, "[3, 1]");
    while (json_first(list))
        json_remove(list, json_first(list));
    json_add_string(list, NULL, STR("a\xFF"));
    assert_written(list, "[\"a\uFFFD\"]");
    json_free(&list);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_written_as_python_does),
        cmocka_unit_test(strings_keep_nuls_and_are_repaired),
        cmocka_unit_test(what_is_not_json_is_refused),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(lookups_take_the_last_exact_key),
        cmocka_unit_test(merging_descends_into_objects),
        cmocka_unit_test(items_are_taken_from_anywhere),
        cmocka_unit_test(the_writer_places_commas_and_closes_what_is_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
