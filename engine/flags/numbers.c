// Numbers as a command line has them.
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/flags/flag.h"

void drop_digit_separators(Buffer *out, Str text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '_' || i == 0 || i + 1 == text.size ||
            !isdigit((uint8_t)text.data[i - 1]) || !isdigit((uint8_t)text.data[i + 1]))
            buffer_append_byte(out, text.data[i]);
}

// What a suffix multiplies by, or 0 if it is none. As in vLLM, the case of its first letter picks
// the base, so GB is G. An i always makes it 1024.
static double suffix_scale(const char *suffix, bool is_bytes) {
    static const char letters[] = "kmgt";
    const char *letter = *suffix ? strchr(letters, tolower((uint8_t)*suffix)) : NULL;
    const char *rest = suffix + (letter != NULL);
    const bool says_binary = letter && is_bytes && tolower((uint8_t)*rest) == 'i';
    rest += says_binary;
    rest += is_bytes && tolower((uint8_t)*rest) == 'b';
    if (*rest)
        return 0;
    const double base = says_binary || isupper((uint8_t)*suffix) ? 1024 : 1000;
    return letter ? pow(base, (double)(letter - letters + 1)) : 1;
}

bool is_unit_of_bytes(const char *word) {
    return *word && suffix_scale(word, true) > 0;
}

// NaN if it is none.
static double read_scaled(const char *text, bool is_bytes) {
    AUTO(buffer_free) Buffer plain = {0};
    drop_digit_separators(&plain, str_trim(str_from(text)));
    const char *start = buffer_str(&plain).data;
    char *end;
    const double number = strtod(start, &end);
    const double scale = end > start ? suffix_scale(end + strspn(end, " "), is_bytes) : 0;
    return scale == 0 ? NAN : scale == 1 ? number : round(number * scale);
}

Status flag_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error) {
    *whole = 0;
    if (flag->may_be_auto && (strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0))
        return STATUS_OK;
    const bool is_bytes = flag->type == FLAG_BYTES;
    const double number = read_scaled(text, is_bytes);
    if (number != floor(number) || number < (double)flag->min || number > (double)flag->max)
        return FAIL(error, STATUS_INVALID,
                    "%s cannot be '%.100s'; give a whole number%s from %" PRId64 " to %" PRId64
                    "%s",
                    flag->name, text, is_bytes ? " of bytes" : "", flag->min, flag->max,
                    is_bytes                                ? ", such as 512M, 4G or 4GiB"
                    : isnan(number) && flag->max >= 1 << 16 ? ", such as 32768, 32_768 or 32K"
                                                            : "");
    *whole = (int64_t)number;
    return STATUS_OK;
}

Status flag_parse_float(const Flag *flag, const char *text, float *number, Error *error) {
    char *end;
    *number = strtof(text, &end);
    if (end == text || *end || !isfinite(*number))
        return FAIL(error, STATUS_INVALID, "%s cannot be '%.100s'; give a number", flag->name,
                    text);
    if (flag->min < flag->max && (*number < (float)flag->min || *number > (float)flag->max))
        return FAIL(error, STATUS_INVALID,
                    "%s cannot be '%.100s'; give a number from %" PRId64 " to %" PRId64, flag->name,
                    text, flag->min, flag->max);
    return STATUS_OK;
}
