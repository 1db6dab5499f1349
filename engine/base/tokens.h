// A growing list of token ids. A zeroed TokenList is empty and ready.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "engine/base/memory.h"

typedef int32_t Token;

typedef struct {
    Token *ids;
    size_t count, capacity;
} TokenList;

// Makes room for `more` ids after the last.
static inline void token_list_reserve(TokenList *list, size_t more) {
    list->ids = mem_grow(list->ids, &list->capacity, list->count + more, sizeof *list->ids);
}

static inline void token_list_push(TokenList *list, Token id) {
    token_list_reserve(list, 1);
    list->ids[list->count++] = id;
}

static inline bool token_list_has(const TokenList *list, Token id) {
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

static inline void token_list_free(TokenList *list) {
    free(list->ids);
    *list = (TokenList){0};
}
