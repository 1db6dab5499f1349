#include "engine/base/base64.h"

// Of either alphabet. -1 if it is in neither.
static int base64_digit(char c) {
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

size_t base64_decode(Str text, Buffer *bytes) {
    size_t end = text.size;
    while (end > 0 && (text.data[end - 1] == '=' || is_space(text.data[end - 1])))
        end--;
    uint32_t bits = 0;
    for (size_t i = 0, count = 0; i < end; i++) {
        const int digit = base64_digit(text.data[i]);
        if (digit < 0 && is_space(text.data[i]))
            continue;
        if (digit < 0)
            return i;
        bits = bits << 6 | (uint32_t)digit;
        count += 6;
        if (count >= 8) {
            count -= 8;
            buffer_append_byte(bytes, (char)(bits >> count));
        }
    }
    return text.size;
}
