#include "server/cli/config_file.h"

#include <strings.h>
#include <yaml.h>

#include "engine/base/file.h"
#include "engine/base/json.h"

enum {
    MAX_FILE_BYTES = 1 << 20, // also of a value, which aliases can make larger than its file
};

typedef struct {
    yaml_document_t document;
    Arena *arena;
    Words *arguments;
} Reader;

static const yaml_node_t *node_at(Reader *reader, int index) {
    return yaml_document_get_node(&reader->document, index);
}

// Empty if the node is no scalar.
static Str text_of(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE
               ? (Str){(const char *)node->data.scalar.value, node->data.scalar.length}
               : STR("");
}

static bool is_bare(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

// The JSON word that a scalar stands for, or "".
static Str keyword_of(const yaml_node_t *node) {
    static const char *const words[][2] = {
        {"true", "true"}, {"yes", "true"},  {"on", "true"}, {"false", "false"}, {"no", "false"},
        {"off", "false"}, {"null", "null"}, {"~", "null"},  {"", "null"},
    };
    for (size_t i = 0; is_bare(node) && i < sizeof words / sizeof *words; i++)
        if (strcasecmp(text_of(node).data, words[i][0]) == 0)
            return str_from(words[i][1]);
    return STR("");
}

// False if it is too deep or too large.
static bool write_json(Buffer *out, Reader *reader, const yaml_node_t *node, int depth) {
    bool fits = depth < JSON_MAX_DEPTH && out->size < MAX_FILE_BYTES;
    if (node->type == YAML_SEQUENCE_NODE) {
        const yaml_node_item_t *first = node->data.sequence.items.start;
        buffer_append_byte(out, '[');
        for (const int *item = first; fits && item < node->data.sequence.items.top; item++) {
            buffer_append(out, item == first ? STR("") : STR(","));
            fits = write_json(out, reader, node_at(reader, *item), depth + 1);
        }
        buffer_append_byte(out, ']');
    } else if (node->type == YAML_MAPPING_NODE) {
        const yaml_node_pair_t *first = node->data.mapping.pairs.start;
        buffer_append_byte(out, '{');
        for (const yaml_node_pair_t *pair = first; fits && pair < node->data.mapping.pairs.top;
             pair++) {
            buffer_append(out, pair == first ? STR("") : STR(","));
            json_write_string(out, text_of(node_at(reader, pair->key)));
            buffer_append_byte(out, ':');
            fits = write_json(out, reader, node_at(reader, pair->value), depth + 1);
        }
        buffer_append_byte(out, '}');
    } else if (is_bare(node)) {
        flags_write_json_value(out, keyword_of(node).size > 0 ? keyword_of(node) : text_of(node));
    } else {
        json_write_string(out, text_of(node));
    }
    return fits;
}

// A null adds nothing. A list is JSON, which a flag that takes words reads as those words.
static Status add_flag(Reader *reader, Str name, const yaml_node_t *value, Error *error) {
    const Str keyword = keyword_of(value);
    if (str_is(keyword, "null"))
        return STATUS_OK;
    Buffer flag = {0};
    buffer_printf(&flag, "--%s%.*s", str_is(keyword, "false") ? "no-" : "", STR_ARG(name));
    bool fits = true;
    if (keyword.size == 0) {
        buffer_append_byte(&flag, '=');
        if (value->type == YAML_SCALAR_NODE)
            buffer_append(&flag, text_of(value));
        else
            fits = write_json(&flag, reader, value, 0);
    }
    words_add(reader->arguments, flags_keep(reader->arena, &flag));
    return fits ? STATUS_OK
                : FAIL(error, STATUS_INVALID, "%.60s is too deep or too large; simplify it",
                       name.data);
}

static Status add_flags(Reader *reader, Error *error) {
    const yaml_node_t *root = yaml_document_get_root_node(&reader->document);
    if (!root)
        return STATUS_OK;
    if (root->type != YAML_MAPPING_NODE)
        return FAIL(error, STATUS_INVALID, "it is not a mapping; write lines like 'port: 8000'");
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++)
        TRY(add_flag(reader, text_of(node_at(reader, pair->key)), node_at(reader, pair->value),
                     error));
    return STATUS_OK;
}

static Status parse(Reader *reader, Str text, Error *error) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return FAIL(error, STATUS_NO_MEMORY, "out of memory; free some");
    yaml_parser_set_input_string(&parser, (const uint8_t *)text.data, text.size);
    Status status;
    if (yaml_parser_load(&parser, &reader->document)) {
        status = add_flags(reader, error);
        yaml_document_delete(&reader->document);
    } else {
        status = FAIL(error, STATUS_INVALID, "%s at line %zu; correct the YAML",
                      parser.problem ? parser.problem : "a failure", parser.problem_mark.line + 1);
    }
    yaml_parser_delete(&parser);
    return status;
}

Status config_file_read(const char *path, Arena *arena, Words *arguments, Error *error) {
    Buffer text = {0};
    Status status = file_read(path, MAX_FILE_BYTES, &text, error);
    if (status == STATUS_OK) {
        status = parse(&(Reader){.arena = arena, .arguments = arguments}, buffer_str(&text), error);
        if (status != STATUS_OK)
            error_prefix(error, "%s", path);
    }
    words_add(arguments, NULL);
    buffer_free(&text);
    return status;
}
