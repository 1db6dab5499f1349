#include "server/cli/config_file.h"

#include <ctype.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "server/cli/yaml_file.h"

#define VARIABLE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

// One line of the file's top level, and the arguments that it stands for.
typedef struct {
    FlagParser *parser;
    const YamlFile *file;
    const yaml_node_t *key, *value;
    size_t line; // that an error names
    FlagUse use;
    Words arguments;
    bool may_be_servers; // the file
} Setting;

static Status find_flag(const FlagParser *parser, const yaml_node_t *key, FlagUse *use,
                        Error *error) {
    // What follows a name may be a secret that lacks its space: {api-key:abc}.
    const Str name = node_text(key);
    if (strspn(name.data, VARIABLE_CHARACTERS "-.") < name.size || !isalpha((uint8_t)*name.data))
        return FAIL(error, STATUS_INVALID, "it names no flag; write lines like 'port: 8000'");
    return flags_find(parser, str_from(arena_format(parser->arena, "--%s", name.data)), use, error);
}

// A flag that is indented under another would become a member of its JSON, and do nothing. Members
// have no dashes, but may be spelled like other flags: dtype, max_model_len.
static Status refuse_nested_flags(Setting *setting, const yaml_node_t *node, Error *error) {
    const YamlFile *file = setting->file;
    if (node->type == YAML_SEQUENCE_NODE)
        YAML_FOR_EACH_ITEM (item, node)
            TRY(refuse_nested_flags(setting, yaml_file_node(file, *item), error));
    if (node->type != YAML_MAPPING_NODE)
        return STATUS_OK;
    YAML_FOR_EACH_PAIR (pair, node) {
        const yaml_node_t *key = yaml_file_node(file, pair->key);
        FlagUse use;
        if (find_flag(setting->parser, key, &use, error) == STATUS_OK &&
            (use.flag->guards || strchr(node_text(key).data, '-'))) {
            setting->line = node_line(key);
            return FAIL(error, STATUS_INVALID, "%s is indented under %s; start it at the margin",
                        node_text(key).data, node_text(setting->key).data);
        }
        TRY(refuse_nested_flags(setting, yaml_file_node(file, pair->value), error));
    }
    return STATUS_OK;
}

// A # with a space after it is a comment, unless it interrupts a sentence.
static bool is_cut_by_comment(const Setting *setting, const yaml_node_t *scalar) {
    const Str text = node_text(scalar);
    if (!node_is_plain(scalar) || !flag_takes_any_text(setting->use.flag))
        return false;
    const char *before =
        text.size > 0 ? text.data
                      : arena_format(setting->parser->arena, "%s:", node_text(setting->key).data);
    const char *comment = yaml_file_comment_after(setting->file, str_from(before));
    return comment && (!is_space(*comment) || strchr(text.data, ' '));
}

// A text that is all ${NAME} stands for that variable.
static Status look_up(Arena *arena, Str *text, Error *error) {
    if (!str_starts_with(*text, STR("${")) || !str_ends_with(*text, STR("}")) ||
        strspn(text->data + 2, VARIABLE_CHARACTERS) != text->size - 3)
        return STATUS_OK;
    const char *value = getenv(arena_copy(arena, str_slice(*text, 2, text->size - 1)).data);
    if (!value || !*value)
        return FAIL(error, STATUS_INVALID, "the variable %.80s is %s; give it a value", text->data,
                    value ? "empty" : "not set");
    *text = str_from(value);
    return STATUS_OK;
}

// `text` is NULL for a switch.
static void add_argument(Setting *setting, const char *prefix, const char *text) {
    words_add(&setting->arguments,
              arena_format(setting->parser->arena, "--%s%s%s%s", prefix,
                           node_text(setting->key).data, text ? "=" : "", text ? text : ""));
}

static Status add_word(Setting *setting, const yaml_node_t *node, Error *error) {
    const char *name = node_text(setting->key).data;
    Str text = node_text(node);
    setting->line = node_line(node);
    if (node->type != YAML_SCALAR_NODE)
        return FAIL(error, STATUS_INVALID,
                    "%s takes no %s; check the indentation, or put quotes around the value", name,
                    node->type == YAML_MAPPING_NODE ? "mapping" : "list here");
    if (is_cut_by_comment(setting, node))
        return FAIL(error, STATUS_INVALID,
                    "a # cuts the value of %s short, as it begins a comment; put quotes around "
                    "the value",
                    name);
    if (node_keyword(node).size > 0)
        return FAIL(error, STATUS_INVALID,
                    "%s has no value, or one that YAML takes for %s; give one, in quotes", name,
                    node_keyword(node).data);
    TRY(look_up(setting->parser->arena, &text, error));
    add_argument(setting, "", text.data);
    return STATUS_OK;
}

static Status add_words(Setting *setting, Error *error) {
    YAML_FOR_EACH_ITEM (item, setting->value)
        TRY(add_word(setting, yaml_file_node(setting->file, *item), error));
    if (setting->arguments.count == 0 && setting->use.flag->guards)
        return FAIL(error, STATUS_INVALID, "%s is an empty list; fill it, or remove the line",
                    node_text(setting->key).data);
    return STATUS_OK;
}

// Null leaves the default, unless it may be a slip that opens the server or loses a value.
static Status check_null(Setting *setting, Error *error) {
    const Flag *flag = setting->use.flag;
    const char *name = node_text(setting->key).data;
    if (is_cut_by_comment(setting, setting->value))
        return add_word(setting, setting->value, error);
    if (flag->guards)
        return FAIL(error, STATUS_INVALID, "%s has no value; give one, or remove the line", name);
    if (flag_takes_path(flag) && str_is(node_text(setting->value), "~"))
        return FAIL(error, STATUS_INVALID,
                    "%s is ~, which YAML takes for null; write ~/ for the home folder, or null",
                    name);
    return STATUS_OK;
}

// `json` is the value's.
static Status add_arguments(Setting *setting, const char *json, Error *error) {
    const Flag *flag = setting->use.flag;
    const yaml_node_t *value = setting->value;
    const Str keyword = node_keyword(value);
    const bool is_scalar = value->type == YAML_SCALAR_NODE;
    if (str_is(keyword, "null"))
        return check_null(setting, error);
    if (!*flag->value && keyword.size > 0)
        add_argument(setting, str_is(keyword, "false") ? "no-" : "", NULL);
    else if (!*flag->value && flag->type != FLAG_REFUSED)
        return FAIL(error, STATUS_INVALID, "%s is a switch; write true or false, without quotes",
                    node_text(setting->key).data);
    else if (setting->use.keys.size > 0 ||
             (!is_scalar && (flag->type >= FLAG_IGNORED || strcmp(flag->value, "JSON") == 0)))
        add_argument(setting, "", json);
    else if (flag->type == FLAG_WORDS && !flag->has_commas && value->type == YAML_SEQUENCE_NODE)
        return add_words(setting, error);
    else
        return add_word(setting, value, error);
    return STATUS_OK;
}

// Under another spelling, or as a whole after one of its members.
static Status refuse_repeat(const Setting *setting, const Setting *first, Error *error) {
    const FlagUse use = setting->use;
    for (const Setting *earlier = first; use.keys.size == 0 && earlier < setting; earlier++)
        if (earlier->use.flag == use.flag)
            return FAIL(error, STATUS_INVALID, "it sets what line %zu does; keep one",
                        node_line(earlier->key));
    return STATUS_OK;
}

// Its value is not read, so the server's variables need not be set. What the server would refuse
// is still refused.
static bool is_passed_over(const Setting *setting) {
    const Flag *flag = setting->use.flag;
    if (!flag->differs_in_serve || !setting->may_be_servers)
        return setting->use.is_servers && flag->type != FLAG_REFUSED;
    log_info("%s in the config file is taken to be the server's, and is passed over; give %s on "
             "the command line",
             node_text(setting->key).data, flag->name);
    return true;
}

// The settings from `first` up to this one have been applied.
static Status apply(Setting *setting, const Setting *first, Error *error) {
    TRY(find_flag(setting->parser, setting->key, &setting->use, error));
    TRY(refuse_repeat(setting, first, error));
    if (strcmp(setting->use.flag->name, "--config") == 0)
        return FAIL(error, STATUS_INVALID,
                    "one file cannot name another; give --config for each on the command line");
    AUTO(buffer_free) Buffer json = {0};
    TRY(yaml_file_write_json(&json, setting->file, setting->value)
            ? refuse_nested_flags(setting, setting->value, error)
            : FAIL(error, STATUS_INVALID, "%.60s is too deep or too large; simplify it",
                   node_text(setting->key).data));
    if (!is_passed_over(setting))
        TRY(add_arguments(setting, buffer_str(&json).data, error));
    setting->line = node_line(setting->key);
    words_add(&setting->arguments, NULL);
    return flags_parse(setting->parser, (char *const *)setting->arguments.items, error);
}

// It is not if it has a flag that this command has, and `serve` lacks.
static bool may_be_servers(const FlagParser *parser, const YamlFile *file) {
    const FlagParser server = {.groups = parser->server_groups, .arena = parser->arena};
    if (!server.groups)
        return false;
    YAML_FOR_EACH_PAIR (pair, file->root) {
        const yaml_node_t *key = yaml_file_node(file, pair->key);
        FlagUse use;
        Error error;
        if (find_flag(parser, key, &use, &error) == STATUS_OK &&
            find_flag(&server, key, &use, &error) != STATUS_OK)
            return false;
    }
    return true;
}

static Status apply_all(FlagParser *parser, const YamlFile *file, Error *error) {
    if (file->root->type != YAML_MAPPING_NODE)
        return FAIL(error, STATUS_INVALID,
                    "line %zu: it is not a mapping; write lines like 'port: 8000'",
                    node_line(file->root));
    const yaml_node_pair_t *pairs = file->root->data.mapping.pairs.start;
    const size_t count = file->root->data.mapping.pairs.top - pairs;
    AUTO_FREE Setting *settings = mem_alloc(count, sizeof *settings);
    const bool is_servers = may_be_servers(parser, file);
    Status status = STATUS_OK;
    for (size_t i = 0; i < count && status == STATUS_OK; i++) {
        const yaml_node_t *key = yaml_file_node(file, pairs[i].key);
        settings[i] = (Setting){parser,
                                file,
                                key,
                                yaml_file_node(file, pairs[i].value),
                                .line = node_line(key),
                                .may_be_servers = is_servers};
        status = apply(&settings[i], settings, error);
        if (status != STATUS_OK)
            error_prefix(error, "line %zu", settings[i].line);
        free(settings[i].arguments.items);
    }
    return status;
}

Status config_file_parse(FlagParser *parser, const char *path, Error *error) {
    AUTO(yaml_file_close) YamlFile file;
    TRY(yaml_file_open(&file, path, error));
    if (file.root)
        TRY(error_within(path, apply_all(parser, &file, error), error));
    return STATUS_OK;
}
