// A table-driven parser of command lines, with vLLM's syntax: `--flag value` or `--flag=value`,
// underscores for dashes, `--no-switch`, and `--json.key value`. The same tables give the help
// text.
#pragma once

#include "engine/base/memory.h"
#include "engine/base/str.h"

// What a flag takes, and the type of the member that it sets.
typedef enum {
    FLAG_SWITCH,  // bool
    FLAG_TEXT,    // const char *
    FLAG_JSON,    // const char *, with the text of an object
    FLAG_WORDS,   // Words: all up to the next flag
    FLAG_INT,     // int; k, m, g and t multiply by powers of 1000, and K, M, G and T of 1024
    FLAG_BYTES,   // size_t, with the same suffixes, which B or iB may follow
    FLAG_FLOAT,   // float
    FLAG_IGNORED, // none; `help` is the reason. It takes what `value` shows: nothing, X or X...
    FLAG_REFUSED, // none; `help` is the remedy
} FlagType;

typedef struct {
    const char *name;
    const char *value; // what the help calls it
    FlagType type;
    size_t offset; // of the member
    const char *help;
    int64_t min, max;      // of a number; any float will do if both are 0
    bool may_be_auto;      // "auto" and -1 set an int to 0
    const char *alias;     // a second name, or NULL
    const char *choices;   // of FLAG_IGNORED, parted by spaces; NULL takes any value
    bool guards;           // who can reach what depends on it, so a config file may not blank it
    bool differs_in_serve; // so it is not read from a file that may be the server's
    Status (*check)(const char *text, Error *error); // of each value, or NULL
} Flag;

// These go by what the help calls the value: FILE or FOLDER, say, and KEY or TEXT.
bool flag_takes_path(const Flag *flag);
bool flag_takes_any_text(const Flag *flag);

typedef struct {
    const char *title;
    const Flag *flags;
    size_t count;
} FlagGroup;

typedef struct {
    const FlagGroup *const *groups; // ends with NULL
    // Those of `serve`. One that `groups` lacks is passed over in a config file, and with
    // `takes_servers` on the command line too.
    const FlagGroup *const *server_groups;
    bool takes_servers;
    void *options;
    Arena *arena;        // for values that are not strings of argv
    const char *operand; // the one argument that belongs to no flag; it may stand anywhere
    int pass;            // how many lists of arguments it has begun
    const char *unknown; // the argument that it failed at, if that is no flag of its own
} FlagParser;

// Negative numbers, and text such as "- an item", are values.
bool argument_is_flag(const char *argument);

// `arguments` ends with NULL. The last of repeated flags wins, but within one list words add up.
Status flags_parse(FlagParser *parser, char *const *arguments, Error *error);

// One use of a flag: --[no-]name[.keys]
typedef struct {
    const Flag *flag;
    bool negated;
    bool is_servers; // only `server_groups` has it
    Str keys;        // with a dot before each
} FlagUse;

// `use` borrows from `typed`, which a NUL follows sooner or later.
Status flags_find(const FlagParser *parser, Str typed, FlagUse *use, Error *error);

// Expands ~ and variables, into the arena. A URL and a template stay as they are.
Status flags_expand_path(Arena *arena, const char **path, Error *error);

// Reads a number as a FLAG_INT or FLAG_BYTES takes it.
Status flags_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error);

void flags_print_help(const FlagGroup *const *groups);

// Writes `text` as it is if it is JSON, and else as a string.
void flags_write_json_value(Buffer *out, Str text);

// Appends `text` without the underscores that stand between digits, as in 32_768.
void flags_drop_underscores(Buffer *out, Str text);

// Moves a buffer's text into the arena.
const char *flags_keep(Arena *arena, Buffer *text);
