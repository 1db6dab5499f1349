#include "server/cli/yaml_file.h"

#include <strings.h>

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/cli/parser.h"

enum {
    MAX_FILE_BYTES = 1 << 20, // also of a value, which aliases can make larger than its file
    MAX_ANCHORS = 256,
};

const yaml_node_t *yaml_file_node(const YamlFile *file, int index) {
    return &file->document.nodes.start[index - 1];
}

Str node_text(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE
               ? (Str){(const char *)node->data.scalar.value, node->data.scalar.length}
               : STR("");
}

bool node_is_plain(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

Str node_keyword(const yaml_node_t *node) {
    static const char *const words[][2] = {
        {"true", "true"}, {"yes", "true"},  {"on", "true"}, {"false", "false"}, {"no", "false"},
        {"off", "false"}, {"null", "null"}, {"~", "null"},  {"", "null"},
    };
    for (size_t i = 0; node_is_plain(node) && i < COUNT_OF(words); i++)
        if (strcasecmp(node_text(node).data, words[i][0]) == 0)
            return str_from(words[i][1]);
    return STR("");
}

// 32_768, which is a number to PyYAML.
static bool is_grouped_number(const yaml_node_t *node) {
    const Str text = node_text(node);
    return node_is_plain(node) && text.size > 0 && strchr("123456789", *text.data) &&
           strspn(text.data, "0123456789_") == text.size && !strstr(text.data, "__") &&
           !str_ends_with(text, STR("_"));
}

static bool write_json(Buffer *out, const YamlFile *file, const yaml_node_t *node, int depth) {
    if (depth >= JSON_MAX_DEPTH || out->size >= MAX_FILE_BYTES)
        return false;
    if (node->type == YAML_SEQUENCE_NODE) {
        buffer_append_byte(out, '[');
        YAML_FOR_EACH_ITEM (item, node) {
            buffer_append(out, item == node->data.sequence.items.start ? STR("") : STR(","));
            if (!write_json(out, file, yaml_file_node(file, *item), depth + 1))
                return false;
        }
        buffer_append_byte(out, ']');
    } else if (node->type == YAML_MAPPING_NODE) {
        buffer_append_byte(out, '{');
        YAML_FOR_EACH_PAIR (pair, node) {
            buffer_append(out, pair == node->data.mapping.pairs.start ? STR("") : STR(","));
            json_write_string(out, node_text(yaml_file_node(file, pair->key)));
            buffer_append_byte(out, ':');
            if (!write_json(out, file, yaml_file_node(file, pair->value), depth + 1))
                return false;
        }
        buffer_append_byte(out, '}');
    } else if (is_grouped_number(node)) {
        drop_digit_separators(out, node_text(node));
    } else if (node_is_plain(node)) {
        const Str keyword = node_keyword(node);
        flags_write_json_value(out, keyword.size > 0 ? keyword : node_text(node));
    } else {
        json_write_string(out, node_text(node));
    }
    return true;
}

bool yaml_file_write_json(Buffer *out, const YamlFile *file, const yaml_node_t *node) {
    return write_json(out, file, node, 0);
}

// libyaml does not report comments.
const char *yaml_file_comment_after(const YamlFile *file, Str text) {
    for (const char *at = buffer_str(&file->source).data; (at = strstr(at, text.data)); at++) {
        const size_t gap = strspn(at + text.size, " \t");
        if (gap > 0 && at[text.size + gap] == '#')
            return at + text.size + gap + 1;
    }
    return NULL;
}

static Status refuse_syntax(const yaml_parser_t *parser, Error *error) {
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return FAIL(error, STATUS_INVALID, "byte %zu: %s; save the file as UTF-8 text",
                    parser->problem_offset, problem);
    // The scanner may notice a fault only lines after the token that has it.
    const bool has_start = parser->error == YAML_SCANNER_ERROR && parser->context;
    return FAIL(error, STATUS_INVALID,
                "line %zu: %s; correct the YAML: it takes plain spaces and no tabs, and quotes "
                "around a value that has signs",
                (has_start ? parser->context_mark : parser->problem_mark).line + 1, problem);
}

// Those that no alias has used yet.
typedef struct {
    yaml_token_t tokens[MAX_ANCHORS];
    size_t count;
} Anchors;

static void use_anchor(Anchors *anchors, const yaml_char_t *name) {
    for (size_t i = anchors->count; i-- > 0;) {
        if (strcmp((const char *)anchors->tokens[i].data.anchor.value, (const char *)name) == 0) {
            yaml_token_delete(&anchors->tokens[i]);
            anchors->tokens[i] = anchors->tokens[--anchors->count];
        }
    }
}

static Status refuse_sign(yaml_mark_t mark, char sign, const char *meaning, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "line %zu: a value begins with %c, which YAML takes for %s; put quotes around it",
                mark.line + 1, sign, meaning);
}

static Status scan_tokens(yaml_parser_t *parser, Anchors *anchors, Error *error) {
    for (yaml_token_t token; yaml_parser_scan(parser, &token);) {
        const yaml_token_type_t type = token.type;
        const yaml_mark_t mark = token.start_mark;
        if (type == YAML_ALIAS_TOKEN)
            use_anchor(anchors, token.data.alias.value);
        if (type == YAML_ANCHOR_TOKEN && anchors->count < MAX_ANCHORS) {
            anchors->tokens[anchors->count++] = token;
            continue;
        }
        yaml_token_delete(&token);
        if (type == YAML_TAG_TOKEN)
            return refuse_sign(mark, '!', "a tag", error);
        if (type == YAML_ANCHOR_TOKEN || (type == YAML_STREAM_END_TOKEN && anchors->count > 0))
            return refuse_sign(anchors->tokens[0].start_mark, '&', "an anchor", error);
        if (type == YAML_STREAM_END_TOKEN)
            return STATUS_OK;
    }
    return refuse_syntax(parser, error);
}

// A document does not show its tags and anchors, each of which may be the start of a password.
static Status check_tokens(YamlFile *file, yaml_parser_t *parser, Error *error) {
    (void)file;
    Anchors anchors = {0};
    const Status status = scan_tokens(parser, &anchors, error);
    for (size_t i = 0; i < anchors.count; i++)
        yaml_token_delete(&anchors.tokens[i]);
    return status;
}

// Passes over documents that are empty, as a closing --- makes one.
static Status load_document(YamlFile *file, yaml_parser_t *parser, Error *error) {
    for (yaml_document_t next; yaml_parser_load(parser, &next);) {
        const yaml_node_t *root = yaml_document_get_root_node(&next);
        const bool is_end = !root, is_empty = is_end || str_is(node_keyword(root), "null");
        if (!is_empty && !file->root) {
            file->document = next;
            file->root = root;
            continue;
        }
        const size_t line = is_empty ? 0 : node_line(root);
        yaml_document_delete(&next);
        if (is_end)
            return STATUS_OK;
        if (!is_empty)
            return FAIL(error, STATUS_INVALID,
                        "line %zu: a second YAML document begins; remove the --- above it", line);
    }
    return refuse_syntax(parser, error);
}

static Status parse(YamlFile *file, Status (*pass)(YamlFile *, yaml_parser_t *, Error *),
                    Error *error) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return FAIL(error, STATUS_NO_MEMORY, "out of memory; free some");
    const Str source = buffer_str(&file->source);
    yaml_parser_set_input_string(&parser, (const uint8_t *)source.data, source.size);
    const Status status = pass(file, &parser, error);
    yaml_parser_delete(&parser);
    return status;
}

// By text, and then by place.
static int compare_keys(const void *a, const void *b) {
    const int order = strcmp(node_text(a).data, node_text(b).data);
    return order != 0 ? order : (int)node_line(a) - (int)node_line(b);
}

static Status check_keys(const YamlFile *file, const yaml_node_t *mapping, Error *error) {
    const yaml_node_pair_t *pairs = mapping->data.mapping.pairs.start;
    const size_t count = mapping->data.mapping.pairs.top - pairs;
    AUTO_FREE yaml_node_t *keys = mem_alloc(count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = *yaml_file_node(file, pairs[i].key);
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++) {
        const yaml_node_t *key = &keys[i];
        if (key->type != YAML_SCALAR_NODE)
            return refuse_sign(mapping->start_mark, '{', "a mapping", error);
        if (node_is_plain(key) && str_is(node_text(key), "<<"))
            return FAIL(error, STATUS_INVALID, "line %zu: << is not read; write the members out",
                        node_line(key));
        if (i > 0 && str_equal(node_text(key), node_text(key - 1)))
            return FAIL(error, STATUS_INVALID, "line %zu: it sets what line %zu does; keep one",
                        node_line(key), node_line(key - 1));
    }
    return STATUS_OK;
}

static Status check_nodes(const YamlFile *file, Error *error) {
    for (const yaml_node_t *node = file->document.nodes.start; node < file->document.nodes.top;
         node++) {
        if (node->type == YAML_MAPPING_NODE)
            TRY(check_keys(file, node, error));
        if (strlen(node_text(node).data) < node_text(node).size)
            return FAIL(error, STATUS_INVALID, "line %zu: \\0 would end the text; leave it out",
                        node_line(node));
    }
    return STATUS_OK;
}

static Status read_source(YamlFile *file, Error *error) {
    if (str_trim(utf8_skip_bom(buffer_str(&file->source))).size == 0)
        return FAIL(error, STATUS_INVALID, "the file is empty; check what should have written it");
    TRY(parse(file, check_tokens, error));
    TRY(parse(file, load_document, error));
    // Leaves the ASCII of a UTF-16 file as yaml_file_comment_after can search it.
    buffer_drop_all(&file->source, '\0');
    return check_nodes(file, error);
}

Status yaml_file_open(YamlFile *file, const char *path, Error *error) {
    *file = (YamlFile){0};
    TRY(file_read_named(path, MAX_FILE_BYTES, &file->source, error));
    return error_within(path, read_source(file, error), error);
}

void yaml_file_close(YamlFile *file) {
    if (file->root)
        yaml_document_delete(&file->document);
    buffer_free(&file->source);
}
