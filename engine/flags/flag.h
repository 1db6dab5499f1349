// One row describes a flag whole. Its value is parsed, checked and stored by the row, and the help
// text, the man page and the completions are made from it.
#pragma once

#include "engine/base/choice.h"
#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

typedef enum {
    FLAG_SWITCH,
    FLAG_INT,   // k, m, g and t multiply by powers of 1000, and K, M, G and T of 1024
    FLAG_BYTES, // the same suffixes, which B or iB may follow
    FLAG_FLOAT,
    FLAG_CHOICE, // one of `choices`, or with `has_commas` a set of them
    FLAG_RECORD, // one of what `list_records` gives
    FLAG_TEXT,
    FLAG_WORDS,
    FLAG_JSON,      // an object
    FLAG_JSON_LIST, // of strings
    FLAG_CUSTOM,    // what `read` makes of it
    FLAG_IGNORED,   // no member; `help` is the reason
    FLAG_REFUSED,   // no member; `help` is the remedy
} FlagType;

// The type of the member that each sets. A row that names another does not compile.
#define FLAG_SWITCH_MEMBER bool
#define FLAG_INT_MEMBER int
#define FLAG_BYTES_MEMBER size_t
#define FLAG_FLOAT_MEMBER float
#define FLAG_CHOICE_MEMBER unsigned // or an enum
#define FLAG_RECORD_MEMBER default
#define FLAG_TEXT_MEMBER const char *
#define FLAG_WORDS_MEMBER Words
#define FLAG_JSON_MEMBER const Json *
#define FLAG_JSON_LIST_MEMBER const Json *
#define FLAG_CUSTOM_MEMBER default

enum {
    MAX_RECORDS = 32
};

typedef struct Flag {
    const char *name;
    const char *value; // what the help calls it: "" if it takes none, and X... if it takes several
    FlagType type;
    size_t offset, size; // of the member
    const char *help;    // without the choices or the default
    int64_t min, max;    // of a number; any float will do if both are 0
    const char *alias;   // a second name, or NULL

    const OptionChoice *choices;
    void (*list_records)(OptionChoice choices[MAX_RECORDS]); // they come zeroed
    Status (*check)(const char *text, Error *error);         // of each value, or NULL
    Status (*read)(const struct Flag *flag, const char *text, void *member, Error *error);

    // The default is the first of these that there is; and last of all, the choice that is 0.
    const char *variable;  // of the environment
    const char *preset;    // a value, as it would be typed; "on" for a switch
    const char *otherwise; // only words: what the program does without a value
    size_t given;          // the offset of a bool that says whether the user gave one; or 0

    bool has_commas;       // between the values of a list
    bool may_be_auto;      // "auto" and -1 set an int to 0
    bool is_inverse;       // the switch clears its member
    bool guards;           // who can reach what depends on it, so a config file may not blank it
    bool differs_in_serve; // so it is not read from a file that may be the server's
} Flag;

// A row that sets a member of `Owner`. After the help come the range of a number, and then any
// other members of Flag by name.
#define FLAG_OF(Owner, flag_name, value_name, flag_type, member, ...)                              \
    {                                                                                              \
        .name = (flag_name), .value = (value_name), .type = (flag_type),                           \
        .offset = _Generic(((Owner *)0)->member, flag_type##_MEMBER                                \
                           : offsetof(Owner, member)),                                             \
        .size = sizeof(__typeof__(((Owner *)0)->member)), .help = __VA_ARGS__                      \
    }

// The text of the number that a macro stands for.
#define NUMBER_TEXT(macro) QUOTED(macro)
#define QUOTED(text) #text

typedef struct {
    const char *title;
    const Flag *flags;
    size_t count;
} FlagGroup;

// `groups` ends with NULL.
#define FOR_EACH_GROUP(group, groups)                                                              \
    for (const FlagGroup *const *(group) = (groups); *(group); (group)++)
#define FOR_EACH_FLAG(flag, group)                                                                 \
    for (const Flag *(flag) = (group)->flags; (flag) < (group)->flags + (group)->count; (flag)++)

// NULL if no flag has that name or alias.
const Flag *flag_named(const FlagGroup *const *groups, const char *name);

// These go by what the help calls the value: FILE or FOLDER, say, and KEY or TEXT.
bool flag_takes_path(const Flag *flag);
bool flag_takes_any_text(const Flag *flag);

// NULL if it has none. `room` is zeroed, and may come to hold them.
const OptionChoice *flag_choices(const Flag *flag, OptionChoice room[MAX_RECORDS]);

// Parses a value into the flag's member of `options`, which borrows from `text` and `arena`. Words
// are added to those that are there, unless commas part them. A switch takes on or off, or as a
// variable 1 or 0.
Status flag_store(const Flag *flag, const char *text, void *options, Arena *arena, Error *error);

// Frees what the member holds, and zeroes it.
void flag_clear(const Flag *flag, void *options);

// Expands ~ and variables, into the arena. A URL and a template stay as they are.
Status flag_expand_path(Arena *arena, const char **path, Error *error);

// Each error names the flag, and its range.
Status flag_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error);
Status flag_parse_float(const Flag *flag, const char *text, float *number, Error *error);

// Whether a word is such as G or GiB.
bool is_unit_of_bytes(const char *word);

// Appends `text` without the underscores that stand between digits, as in 32_768.
void drop_digit_separators(Buffer *out, Str text);
