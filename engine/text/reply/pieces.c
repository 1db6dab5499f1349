#include "engine/text/reply/pieces.h"

#include <stdlib.h>

#include "engine/base/memory.h"

void pieces_add(PieceList *list, PieceKind kind, Str text) {
    if (text.size == 0)
        return;
    if (list->count == 0 || kind == PIECE_CALL || list->items[list->count - 1].kind != kind)
        ARRAY_PUSH(list->items, list->count, list->capacity, (Piece){.kind = kind});
    list->items[list->count - 1].text.size += text.size;
    buffer_append(&list->text, text);
}

const Piece *pieces_view(PieceList *list) {
    const char *next = list->text.data;
    for (size_t i = 0; i < list->count; i++) {
        list->items[i].text.data = next;
        next += list->items[i].text.size;
    }
    return list->items;
}

void pieces_clear(PieceList *list) {
    list->count = 0;
    buffer_truncate(&list->text, 0);
}

void pieces_free(PieceList *list) {
    free(list->items);
    buffer_free(&list->text);
    *list = (PieceList){0};
}
