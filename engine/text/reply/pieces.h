// A list of pieces that owns their text. A zeroed PieceList is empty and ready.
#pragma once

#include "engine/types/chat.h"

typedef struct {
    Piece *items; // their `text.data` is set only by pieces_view
    size_t count, capacity;
    Buffer text;
} PieceList;

// Empty text adds nothing. Text of the last piece's kind extends that piece, unless it is a call.
void pieces_add(PieceList *list, PieceKind kind, Str text);

// Valid until the list changes.
const Piece *pieces_view(PieceList *list);

void pieces_clear(PieceList *list);
void pieces_free(PieceList *list);
