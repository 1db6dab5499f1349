// How often drafts are accepted, by what speaks for them. It is measured for each sequence, and for
// all together.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/tokens.h"
#include "engine/types/limits.h"

typedef enum {
    DRAFT_COPIED, // after a match of up to 2 tokens; then of 3, 4, 6, 9, 16, 32 and 64
    DRAFT_FORCED = DRAFT_COPIED + 8, // a grammar leaves no other text
    DRAFT_LAST_FORCED,               // but the model may choose a token that goes on beyond it
    DRAFT_PREDICTED,                 // by the MTP head: its first, its second, and the rest
    DRAFT_KINDS = DRAFT_PREDICTED + 3,
} DraftKind;

DraftKind draft_kind_copied(int matched);
DraftKind draft_kind_predicted(int index);

// One guess at a sequence's next tokens.
typedef struct {
    int count;
    Token tokens[MAX_DRAFTS];
    uint8_t kinds[MAX_DRAFTS];
} Proposal;

// Of the drafts whose predecessors were accepted. Older ones count for less. Zeroed, it is empty.
typedef struct {
    struct Trials {
        float hits, count;
    } of_kind[DRAFT_KINDS];
} Acceptance;

// A sequence with a short record is taken to be like the others.
float acceptance_chance(const Acceptance *own, const Acceptance *overall, DraftKind kind);

// Compares a proposal, checked or not, with the tokens that have come.
void acceptance_count(Acceptance *own, Acceptance *overall, const Proposal *proposal,
                      const Token *tokens, int count);
