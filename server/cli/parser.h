// Reads a command line into the members that its flags' rows name. The syntax is vLLM's: `--flag
// value` or `--flag=value`, underscores for dashes, `--no-switch`, and `--json.key value`.
#pragma once

#include "engine/flags/flag.h"

typedef struct {
    const FlagGroup *const *groups; // ends with NULL
    // Those of `serve`. One that `groups` lacks is passed over in a config file, and with
    // `takes_servers` on the command line too.
    const FlagGroup *const *server_groups;
    bool takes_servers;
    void *options;
    Arena *arena;        // for values that are not strings of argv
    const char *operand; // the one argument that belongs to no flag; it may stand anywhere
    const char *unknown; // the argument that it failed at, if that is no flag of its own
    Words used;          // the names of the flags that have been set; the owner frees it
    size_t used_earlier; // how many of those come from earlier lists of arguments
} FlagParser;

// Negative numbers, and text such as "- an item", are values.
bool argument_is_flag(const char *argument);

// Before any arguments.
Status flags_store_presets(FlagParser *parser, Error *error);

// `arguments` ends with NULL. The last of repeated flags wins, but within one list words add up.
Status flags_parse(FlagParser *parser, char *const *arguments, Error *error);

// After all arguments. Each sets only a flag that is not set yet, and names the source in an error.
Status flags_fall_back(FlagParser *parser, const Flag *flag, const char *source, const char *text,
                       Error *error);
Status flags_read_variables(FlagParser *parser, Error *error);

// One use of a flag: --[no-]name[.keys]
typedef struct {
    const Flag *flag;
    bool negated;
    bool is_servers; // only `server_groups` has it
    Str keys;        // with a dot before each
} FlagUse;

// `use` borrows from `typed`, which a NUL follows sooner or later.
Status flags_find(const FlagParser *parser, Str typed, FlagUse *use, Error *error);

// Writes `text` as it is if it is JSON, and else as a string.
void flags_write_json_value(Buffer *out, Str text);
