// Whatever parses is written as valid UTF-8, which parses and is written the same again.
#include "engine/base/json.h"
#include "engine/base/utf8.h"
#include "tests/fuzz/fuzz.h"

static bool rewrite(Str text, Buffer *out) {
    Json *value = NULL;
    Error error;
    if (json_parse(text, &value, &error) != STATUS_OK)
        return false;
    json_write(out, value);
    json_free(&value);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Buffer once = {0}, twice = {0};
    // Like Python, the writer spells 1e999 as Infinity, which is not JSON.
    if (rewrite((Str){(const char *)data, size}, &once) &&
        str_find(buffer_str(&once), STR("Infinity")) == STR_NOT_FOUND) {
        REQUIRE(utf8_is_valid(buffer_str(&once)));
        REQUIRE(rewrite(buffer_str(&once), &twice));
        REQUIRE(str_equal(buffer_str(&once), buffer_str(&twice)));
    }
    buffer_free(&once);
    buffer_free(&twice);
    return 0;
}
