#include "engine/base/utf8.h"

#include <assert.h>
#include <string.h>
#include <utf8proc.h>

int32_t utf8_next(Str text, size_t *offset) {
    assert(*offset < text.size);
    const uint8_t lead = (uint8_t)text.data[(*offset)++];
    if (lead < 0x80)
        return lead;
    if (lead < 0xC2 || lead > 0xF4)
        return UTF8_INVALID;

    // The second byte's range excludes overlong forms, surrogates and values past U+10FFFF.
    int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    const int following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    int32_t code_point = lead & (0x3F >> following);
    for (int i = 0; i < following; i++) {
        if (*offset == text.size)
            return UTF8_INCOMPLETE;
        const uint8_t byte = (uint8_t)text.data[*offset];
        if (byte < low || byte > high)
            return UTF8_INVALID;
        code_point = code_point << 6 | (byte & 0x3F);
        low = 0x80;
        high = 0xBF;
        ++*offset;
    }
    return code_point;
}

void utf8_append(Buffer *out, int32_t code_point) {
    uint8_t bytes[4];
    const size_t size = (size_t)utf8proc_encode_char(code_point, bytes);
    buffer_append(out, (Str){(const char *)bytes, size});
}

bool utf8_is_valid(Str text) {
    for (size_t at = 0; at < text.size;)
        if (utf8_next(text, &at) < 0)
            return false;
    return true;
}

void utf8_append_repaired(Buffer *out, Str text) {
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        if (utf8_next(text, &at) < 0) {
            buffer_append(out, str_slice(text, copied, start));
            utf8_append(out, UTF8_REPLACEMENT);
            copied = at;
        }
    }
    buffer_append(out, str_rest(text, copied));
}

Str utf8_copy_repaired(Arena *arena, Str text) {
    AUTO(buffer_free) Buffer repaired = {0};
    utf8_append_repaired(&repaired, text);
    return arena_copy(arena, buffer_str(&repaired));
}

size_t utf8_complete_size(Str text) {
    for (size_t back = 1; back <= 3 && back <= text.size; back++) {
        size_t at = text.size - back;
        if (utf8_next(text, &at) == UTF8_INCOMPLETE)
            return text.size - back;
    }
    return text.size;
}

Str utf8_skip_bom(Str text) {
    return str_starts_with(text, STR("\xEF\xBB\xBF")) ? str_rest(text, 3) : text;
}

bool utf8_is_control(int32_t code_point) {
    return code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0) ||
           (code_point >= 0x2028 && code_point <= 0x202E) ||
           (code_point >= 0x2066 && code_point <= 0x2069);
}

void utf8_make_printable(char *line) {
    const Str text = str_from(line);
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        const int32_t code_point = utf8_next(text, &at);
        if (code_point < 0 || utf8_is_control(code_point))
            memset(line + start, '?', at - start);
    }
}
