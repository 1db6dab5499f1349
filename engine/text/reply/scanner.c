#include "engine/text/reply/scanner.h"

#include "engine/types/chat.h"

enum {
    MAX_SPACE_BYTES = 64
};

static Str take(Scanner *scanner, size_t size) {
    const Str taken = str_slice(scanner->rest, 0, size);
    scanner->rest = str_rest(scanner->rest, size);
    return taken;
}

static bool ends_at(Scanner *scanner, size_t offset) {
    const bool ends = offset == scanner->rest.size;
    scanner->starved |= ends && !scanner->is_last;
    return ends;
}

bool scan_literal(Scanner *scanner, Str literal) {
    for (size_t at = 0; at < literal.size; at++)
        if (ends_at(scanner, at) || scanner->rest.data[at] != literal.data[at])
            return false;
    take(scanner, literal.size);
    return true;
}

bool scan_one_of(Scanner *scanner, const char *bytes) {
    return !ends_at(scanner, 0) && is_one_of(scanner->rest.data[0], bytes) && take(scanner, 1).size;
}

Str scan_name(Scanner *scanner, const char *marks) {
    size_t size = 0;
    while (size < MAX_TOOL_NAME_BYTES && !ends_at(scanner, size) &&
           !is_one_of(scanner->rest.data[size], marks))
        size++;
    return take(scanner, size);
}

bool scan_named_tag(Scanner *scanner, Str opening, Str *name) {
    const Str start = scanner->rest;
    if (!scan_literal(scanner, opening))
        return false;
    *name = str_trim(scan_name(scanner, "<>\n"));
    if (name->size > 0 && scan_literal(scanner, STR(">")))
        return true;
    scanner->rest = start;
    return false;
}

void scan_space(Scanner *scanner) {
    size_t size = 0;
    while (size < MAX_SPACE_BYTES && !ends_at(scanner, size) && is_space(scanner->rest.data[size]))
        size++;
    take(scanner, size);
}

bool scan_end(Scanner *scanner) {
    return ends_at(scanner, 0) && scanner->is_last;
}

Str scan_text(Scanner *scanner, const char *marks) {
    size_t size = 1;
    while (size < scanner->rest.size && !is_one_of(scanner->rest.data[size], marks))
        size++;
    return take(scanner, size);
}
