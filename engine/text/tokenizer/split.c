#include "engine/text/tokenizer/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "engine/text/tokenizer/spec.h"

typedef struct {
    size_t begin, end;
} ByteRange;

// Unicode's White_Space, as members of a class. PCRE2's own \s also takes U+180E.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

// A search may go back over a whole run of spaces a few times, but one that explodes is stopped.
enum {
    BASE_MATCH_STEPS = 1 << 20,
    MATCH_STEPS_PER_BYTE = 16,
};

struct SplitPattern {
    pcre2_code *code;
};

struct Splitter {
    const pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    Str text;
    size_t piece_begin, search_from;
    ByteRange found; // the latest match
};

static bool starts_with_any(Str text, const char *const *prefixes) {
    while (*prefixes && !str_starts_with(text, str_from(*prefixes)))
        prefixes++;
    return *prefixes != NULL;
}

// The size of the escape that starts `rest` if both libraries read it alike, else 0.
static size_t shared_escape_size(Str rest) {
    if (rest.size < 2)
        return 0;
    if (is_one_of(rest.data[1], "pP")) { // general categories only: scripts differ
        const size_t close = str_find(rest, STR("}"));
        return (close == 4 || close == 5) && rest.data[2] == '{' ? close + 1 : 0;
    }
    return !isalnum((uint8_t)rest.data[1]) || is_one_of(rest.data[1], "dDfnrt") ? 2 : 0;
}

// The size of the construct that starts `rest` if both libraries read it alike, else 0.
static size_t shared_size(Str rest, bool in_class) {
    static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>", NULL};
    static const char *const differ_inside[] = {"[", "&&", NULL};
    static const char *const differ_outside[] = {"(?", "(*", "{,", "}+", "}?", "[]", "[^]", NULL};
    if (rest.data[0] == '\\')
        return shared_escape_size(rest);
    if (in_class)
        return !starts_with_any(rest, differ_inside);
    return starts_with_any(rest, groups) || !starts_with_any(rest, differ_outside);
}

// From Oniguruma's syntax to PCRE2's.
static Status translate(Str source, Buffer *out, Error *error) {
    bool in_class = false;
    for (size_t at = 0, size; at < source.size; at += size) {
        const Str rest = str_rest(source, at);
        size = 2;
        if (str_starts_with(rest, STR("\\s"))) {
            buffer_append(out, in_class ? STR(WHITE_SPACE) : STR("[" WHITE_SPACE "]"));
        } else if (str_starts_with(rest, STR("\\S")) && !in_class) {
            buffer_append(out, STR("[^" WHITE_SPACE "]"));
        } else {
            size = shared_size(rest, in_class);
            if (size == 0)
                return FAIL(error, STATUS_UNSUPPORTED,
                            "the split pattern's construct at \"%.*s\" is not "
                            "implemented" OTHER_TOKENIZER,
                            (int)MIN(rest.size, 16), rest.data);
            buffer_append(out, str_slice(rest, 0, size));
            in_class = in_class ? rest.data[0] != ']' : rest.data[0] == '[';
        }
    }
    return STATUS_OK;
}

static Status fail_with_code(int code, const char *what, const char *remedy, Error *error) {
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return FAIL(error, STATUS_INVALID, "%s: %s%s", what, (const char *)reason, remedy);
}

Status split_pattern_compile(Str source, SplitPattern **pattern, Error *error) {
    *pattern = NULL;
    AUTO(buffer_free) Buffer translated = {0};
    TRY(translate(source, &translated, error));
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)buffer_str(&translated).data, translated.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &problem, &offset, NULL);
    if (!code)
        return fail_with_code(problem, "the split pattern is malformed", REPAIR_TOKENIZER, error);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // where this fails, PCRE2 interprets
    *pattern = mem_copy(&(SplitPattern){code}, 1, sizeof **pattern);
    return STATUS_OK;
}

void split_pattern_free(SplitPattern **pattern) {
    if (*pattern)
        pcre2_code_free((*pattern)->code);
    free(*pattern);
    *pattern = NULL;
}

Splitter *splitter_new(const SplitPattern *pattern) {
    Splitter *splitter = mem_alloc(1, sizeof *splitter);
    splitter->code = pattern->code;
    splitter->match = pcre2_match_data_create(1, NULL);
    splitter->limits = pcre2_match_context_create(NULL);
    return splitter;
}

void splitter_free(Splitter **splitter) {
    if (*splitter) {
        pcre2_match_data_free((*splitter)->match);
        pcre2_match_context_free((*splitter)->limits);
    }
    free(*splitter);
    *splitter = NULL;
}

void splitter_start(Splitter *splitter, Str text) {
    splitter->text = text;
    splitter->piece_begin = splitter->search_from = 0;
    splitter->found = (ByteRange){0};
}

// With no match left, finds an empty one at the end of the text.
static Status search(Splitter *splitter, Error *error) {
    if (!splitter->match || !splitter->limits)
        return FAIL(error, STATUS_NO_MEMORY, "out of memory while splitting text; free some");
    const Str text = splitter->text;
    const size_t steps = BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * text.size;
    pcre2_set_match_limit(splitter->limits, (uint32_t)MIN(steps, UINT32_MAX));
    const int result =
        pcre2_match(splitter->code, (PCRE2_SPTR)text.data, text.size, splitter->search_from,
                    PCRE2_NO_UTF_CHECK, splitter->match, splitter->limits);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return fail_with_code(result, "the tokenizer's split pattern fails on this text",
                              "; shorten the text, or repair the pattern", error);

    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(splitter->match);
    const ByteRange found =
        result < 0 ? (ByteRange){text.size, text.size} : (ByteRange){ends[0], ends[1]};
    splitter->found = found;
    splitter->search_from = found.end;
    if (found.begin == found.end && found.end < text.size)
        utf8_next(text, &splitter->search_from);
    return STATUS_OK;
}

Status splitter_next(Splitter *splitter, Str *piece, Error *error) {
    const size_t begin = splitter->piece_begin;
    while (splitter->found.end <= begin && begin < splitter->text.size)
        TRY(search(splitter, error));
    const ByteRange found = splitter->found;
    splitter->piece_begin = found.begin > begin ? found.begin : found.end;
    *piece = str_slice(splitter->text, begin, splitter->piece_begin);
    return STATUS_OK;
}
