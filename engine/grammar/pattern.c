// What an assertion (^, $ or a lookahead) means depends on all that follows it. So a pattern is
// read into a tree, in which each part without assertions is already a term, and the tree is then
// turned into a term from right to left.
#include "engine/grammar/pattern.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

enum {
    MAX_PATTERN_BYTES = 8192,
    MAX_NESTING = 32,
    MAX_COUNT = 1 << 20,
    CATEGORY_FUEL = 1 << 18,
    NOT_ONE = -1, // in place of a character: a class of them
};

typedef enum {
    PART_TERM,
    PART_SEQUENCE,
    PART_CHOICE,
    PART_START,
    PART_END,
    PART_AHEAD,
    PART_NOT_AHEAD,
} PartKind;

typedef struct Part {
    PartKind kind;
    Term term;
    struct Part *last, *previous; // its last child, and the sibling before it
} Part;

typedef struct {
    Terms *terms;
    Spelling spelling;
    Str rest;
    Arena arena;
    int nesting;
    Status status;
    Error *error;
} Reader;

static void fail(Reader *reader, Status status, const char *cause) {
    if (reader->status == STATUS_OK)
        reader->status = FAIL(reader->error, status, "%s", cause);
    reader->rest = STR("");
}

static bool comes(const Reader *reader, const char *text) {
    return str_starts_with(reader->rest, str_from(text));
}

static void skip(Reader *reader, size_t size) {
    reader->rest = str_rest(reader->rest, size);
}

static bool take(Reader *reader, const char *text) {
    const bool found = comes(reader, text);
    skip(reader, found ? strlen(text) : 0);
    return found;
}

static int take_character(Reader *reader) {
    size_t size = 0;
    const int code = reader->rest.size > 0 ? utf8_next(reader->rest, &size) : UTF8_INCOMPLETE;
    skip(reader, size);
    if (code < 0)
        fail(reader, STATUS_INVALID, "it ends too soon");
    return MAX(code, 0);
}

static Str take_until(Reader *reader, const char *closing) {
    const size_t size = str_find(reader->rest, str_from(closing));
    if (size == STR_NOT_FOUND) {
        fail(reader, STATUS_INVALID, "a name is not closed");
        return STR("");
    }
    const Str name = str_slice(reader->rest, 0, size);
    skip(reader, size + 1);
    return name;
}

// Characters

static int read_hex(Reader *reader, int digits) {
    int code = 0;
    while (digits-- > 0) {
        const int digit = take_character(reader);
        if (digit > 'f' || !isxdigit(digit))
            fail(reader, STATUS_INVALID, "an escape lacks hexadecimal digits");
        else
            code = 16 * code + (isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    return code;
}

static int read_unicode_escape(Reader *reader) {
    const int code = read_hex(reader, 4);
    if (code >> 10 == 0xD800 >> 10 && take(reader, "\\u"))
        return 0x10000 + ((code & 0x3FF) << 10) + (read_hex(reader, 4) & 0x3FF);
    return code;
}

// Validators disagree on the rarer spaces, so those are neither \s nor \S.
static void add_spaces(CharSet *set, bool with_disputed) {
    static const int agreed[][2] = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                                    {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                                    {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    static const int disputed[][2] = {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}};
    for (size_t i = 0; i < COUNT_OF(agreed); i++)
        charset_add(set, agreed[i][0], agreed[i][1]);
    for (size_t i = 0; i < COUNT_OF(disputed) && with_disputed; i++)
        charset_add(set, disputed[i][0], disputed[i][1]);
}

// `letter` is one of dswp, or its capital for the complement.
static void add_class(Reader *reader, CharSet *set, int letter, bool set_is_negated) {
    const bool negated = isupper(letter);
    CharSet members = {0};
    letter = tolower(letter);
    if (letter == 'd' || letter == 'w')
        charset_add(&members, '0', '9');
    if (letter == 'w') {
        charset_add(&members, 'A', 'Z');
        charset_add(&members, '_', '_');
        charset_add(&members, 'a', 'z');
    }
    if (letter == 's')
        add_spaces(&members, negated != set_is_negated);
    if (letter == 'p' && terms_spend(reader->terms, CATEGORY_FUEL) &&
        !(take(reader, "{") && charset_add_category(&members, take_until(reader, "}"))))
        fail(reader, STATUS_UNSUPPORTED, "\\p takes only a general category, such as {L} or {Nd}");
    if (negated)
        charset_invert(&members);
    charset_merge(set, &members);
}

// Gives a character, or adds a class to `set` and gives NOT_ONE.
static int read_member(Reader *reader, CharSet *set, bool set_is_negated) {
    static const char letters[] = "tnvfr";
    if (!take(reader, "\\"))
        return take_character(reader);
    const int code = take_character(reader);
    if (code > 'z' || !isalnum(code))
        return code;
    if (strchr(letters, code))
        return '\t' + (int)(strchr(letters, code) - letters);
    if (code == 'x' || code == 'u')
        return code == 'x' ? read_hex(reader, 2) : read_unicode_escape(reader);
    if (code == '0' && !(reader->rest.size > 0 && isdigit((uint8_t)reader->rest.data[0])))
        return 0;
    if (strchr("dswp", tolower(code)))
        add_class(reader, set, code, set_is_negated);
    else
        fail(reader, STATUS_UNSUPPORTED,
             "it has a back reference, a word boundary or an unknown escape");
    return NOT_ONE;
}

static void read_brackets(Reader *reader, CharSet *set) {
    const bool negated = take(reader, "^");
    while (reader->status == STATUS_OK && !take(reader, "]")) {
        const int first = read_member(reader, set, negated);
        if (first == NOT_ONE)
            continue;
        const bool is_range = !comes(reader, "-]") && take(reader, "-");
        int last = is_range ? read_member(reader, set, negated) : first;
        if (last == NOT_ONE) { // as in [+-\d]
            charset_add(set, '-', '-');
            last = first;
        }
        if (last < first)
            fail(reader, STATUS_INVALID, "a range of characters runs backwards");
        else
            charset_add(set, first, last);
    }
    if (negated)
        charset_invert(set);
}

static Term read_characters(Reader *reader) {
    CharSet set = {0};
    if (take(reader, "[")) {
        read_brackets(reader, &set);
    } else if (take(reader, ".")) {
        charset_add(&set, '\n', '\n');
        charset_add(&set, '\r', '\r');
        charset_add(&set, 0x2028, 0x2029);
        charset_invert(&set);
    } else {
        const int code = read_member(reader, &set, false);
        if (code != NOT_ONE)
            charset_add(&set, code, code);
    }
    return charset_term(reader->terms, reader->spelling, &set);
}

// Structure

static Part *new_part(Reader *reader, PartKind kind, Term term) {
    Part *part = arena_alloc(&reader->arena, 1, sizeof *part);
    *part = (Part){.kind = kind, .term = term};
    return part;
}

static Part *adopt(Part *parent, Part *child) {
    child->previous = parent->last;
    parent->last = child;
    return parent;
}

// Makes one term of a sequence or a choice, if it has no assertions.
static Part *fold(Reader *reader, Part *list) {
    for (const Part *child = list->last; child; child = child->previous)
        if (child->kind != PART_TERM)
            return list;
    Term term = list->kind == PART_CHOICE ? TERM_NONE : TERM_EMPTY;
    for (const Part *child = list->last; child; child = child->previous)
        term = (list->kind == PART_CHOICE ? term_or : term_then)(reader->terms, child->term, term);
    return new_part(reader, PART_TERM, term);
}

static Part *read_choice(Reader *reader);

static Part *read_group(Reader *reader) {
    const PartKind kind = take(reader, "?=")   ? PART_AHEAD
                          : take(reader, "?!") ? PART_NOT_AHEAD
                                               : PART_TERM;
    if (comes(reader, "?<=") || comes(reader, "?<!"))
        fail(reader, STATUS_UNSUPPORTED, "it has a lookbehind");
    else if (take(reader, "?<") || take(reader, "?P<"))
        take_until(reader, ">");
    else if (!take(reader, "?:") && comes(reader, "?"))
        fail(reader, STATUS_UNSUPPORTED, "it has flags, or an unknown kind of group");
    if (++reader->nesting > MAX_NESTING)
        fail(reader, STATUS_UNSUPPORTED, "its groups nest too deeply");
    Part *inside = read_choice(reader);
    reader->nesting--;
    if (!take(reader, ")"))
        fail(reader, STATUS_INVALID, "a group is not closed");
    return kind == PART_TERM ? inside : adopt(new_part(reader, kind, TERM_NONE), inside);
}

static bool read_number(Reader *reader, uint32_t *number) {
    uint32_t value = 0;
    size_t size = 0;
    for (; size < reader->rest.size && isdigit((uint8_t)reader->rest.data[size]); size++)
        value = MIN(10 * value + reader->rest.data[size] - '0', MAX_COUNT);
    skip(reader, size);
    *number = size > 0 ? value : *number;
    return size > 0;
}

// A brace that begins no count is an ordinary character.
static bool read_quantifier(Reader *reader, uint32_t *least, uint32_t *most) {
    const Str start = reader->rest;
    *least = comes(reader, "+");
    *most = comes(reader, "?") ? 1 : UNBOUNDED;
    if (take(reader, "*") || take(reader, "+") || take(reader, "?"))
        return true;
    if (take(reader, "{") && (read_number(reader, least) || comes(reader, ","))) {
        if (take(reader, ","))
            read_number(reader, most);
        else
            *most = *least;
        if (take(reader, "}"))
            return true;
    }
    reader->rest = start;
    return false;
}

static Part *read_repeated(Reader *reader) {
    uint32_t least, most;
    if (read_quantifier(reader, &least, &most))
        fail(reader, STATUS_INVALID, "a quantifier has nothing to repeat");
    if (take(reader, "^") || take(reader, "\\A"))
        return new_part(reader, PART_START, TERM_NONE);
    if (take(reader, "$") || take(reader, "\\z") || take(reader, "\\Z"))
        return new_part(reader, PART_END, TERM_NONE);
    Part *part = take(reader, "(") ? read_group(reader)
                                   : new_part(reader, PART_TERM, read_characters(reader));
    if (!read_quantifier(reader, &least, &most))
        return part;
    take(reader, "?"); // a lazy quantifier matches the same texts
    if (least > most || least == MAX_COUNT)
        fail(reader, STATUS_INVALID, "a count runs backwards or is too large");
    if (part->kind == PART_TERM)
        return new_part(reader, PART_TERM, term_repeat(reader->terms, part->term, least, most));
    if (least != 0 || most != 1)
        fail(reader, STATUS_UNSUPPORTED, "it repeats an anchor or a lookahead");
    return adopt(adopt(new_part(reader, PART_CHOICE, TERM_NONE), part),
                 new_part(reader, PART_TERM, TERM_EMPTY));
}

static Part *read_choice(Reader *reader) {
    Part *choice = new_part(reader, PART_CHOICE, TERM_NONE);
    do {
        Part *sequence = new_part(reader, PART_SEQUENCE, TERM_NONE);
        while (reader->rest.size > 0 && !comes(reader, "|") && !comes(reader, ")"))
            adopt(sequence, read_repeated(reader));
        adopt(choice, fold(reader, sequence));
    } while (take(reader, "|"));
    return fold(reader, choice);
}

// Assertions

typedef enum {
    AT_START,
    PAST_START,
    ANYWHERE,
} Position;

static Term resolve(Reader *reader, const Part *part, Position position, Term rest);

static Term resolve_sequence(Reader *reader, const Part *sequence, Position position, Term rest) {
    const Part *opener = NULL; // the first child that may take characters
    for (const Part *child = sequence->last; child; child = child->previous)
        opener = child->kind < PART_START ? child : opener;
    bool has_moved = opener != NULL;
    for (const Part *child = sequence->last; child; child = child->previous) {
        has_moved &= child != opener;
        rest =
            resolve(reader, child, has_moved && position == AT_START ? ANYWHERE : position, rest);
    }
    return rest;
}

// The part, and then `rest`, which reaches to the end of the text.
static Term resolve(Reader *reader, const Part *part, Position position, Term rest) {
    Terms *terms = reader->terms;
    Term any = TERM_NONE;
    switch (part->kind) {
    case PART_TERM:
        return term_then(terms, part->term, rest);
    case PART_SEQUENCE:
        return resolve_sequence(reader, part, position, rest);
    case PART_CHOICE:
        for (const Part *child = part->last; child; child = child->previous)
            any = term_or(terms, any, resolve(reader, child, position, rest));
        return any;
    case PART_START:
        if (position == ANYWHERE)
            fail(reader, STATUS_UNSUPPORTED, "it has a ^ after other characters");
        return position == AT_START ? rest : TERM_NONE;
    case PART_END:
        return term_and(terms, rest, TERM_EMPTY);
    case PART_AHEAD:
    case PART_NOT_AHEAD:
        any = resolve(reader, part->last, position, TERM_ALL);
        return term_and(terms, rest, part->kind == PART_AHEAD ? any : term_not(terms, any));
    }
    return TERM_NONE;
}

Status pattern_compile(Terms *terms, Str pattern, Spelling spelling, Anchoring anchoring,
                       Term *term, Error *error) {
    Reader reader = {.terms = terms, .spelling = spelling, .rest = pattern, .error = error};
    if (pattern.size > MAX_PATTERN_BYTES)
        fail(&reader, STATUS_UNSUPPORTED, "it is too long");
    const Part *tree = read_choice(&reader);
    if (reader.rest.size > 0)
        fail(&reader, STATUS_INVALID, "it closes a group that is not open");
    const Term skipped =
        anchoring == MATCH_ANYWHERE ? term_any_character(terms, spelling) : TERM_NONE;
    const Term rest = term_repeat(terms, skipped, 0, UNBOUNDED);
    *term = term_or(terms, resolve(&reader, tree, AT_START, rest),
                    SEQUENCE(terms, skipped, rest, resolve(&reader, tree, PAST_START, rest)));
    arena_free(&reader.arena);
    return reader.status;
}

Term pattern_term(Terms *terms, Spelling spelling, const char *pattern) {
    Term term;
    Error error;
    const Status status =
        pattern_compile(terms, str_from(pattern), spelling, MATCH_WHOLE, &term, &error);
    assert(status == STATUS_OK);
    return status == STATUS_OK ? term : TERM_NONE;
}
