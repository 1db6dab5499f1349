// One YAML document, in the part of the language that loses nothing of what was typed.
#pragma once

#include <yaml.h>

#include "engine/base/str.h"

typedef struct {
    Buffer source;
    yaml_document_t document;
    const yaml_node_t *root; // NULL if the file has only comments
} YamlFile;

// Refuses a blank file, a second document, a tag, an anchor that no alias uses, a NUL, and a key
// that is repeated, is no scalar or merges. Errors name the path. Call yaml_file_close even on
// failure.
Status yaml_file_open(YamlFile *file, const char *path, Error *error);
void yaml_file_close(YamlFile *file);

const yaml_node_t *yaml_file_node(const YamlFile *file, int index);

// What follows the # of a comment that comes right after `text`; NULL if none does.
const char *yaml_file_comment_after(const YamlFile *file, Str text);

// False if it is too deep or too large.
bool yaml_file_write_json(Buffer *out, const YamlFile *file, const yaml_node_t *node);

#define YAML_FOR_EACH_ITEM(item, node)                                                             \
    for (const yaml_node_item_t *(item) = (node)->data.sequence.items.start;                       \
         (item) < (node)->data.sequence.items.top; (item)++)
#define YAML_FOR_EACH_PAIR(pair, node)                                                             \
    for (const yaml_node_pair_t *(pair) = (node)->data.mapping.pairs.start;                        \
         (pair) < (node)->data.mapping.pairs.top; (pair)++)

// Followed by a NUL. Empty if the node is no scalar.
Str node_text(const yaml_node_t *node);

// Whether it is a scalar without quotes.
bool node_is_plain(const yaml_node_t *node);

// The JSON word that a plain scalar stands for: true, false or null; or else "".
Str node_keyword(const yaml_node_t *node);

static inline size_t node_line(const yaml_node_t *node) {
    return node->start_mark.line + 1;
}
