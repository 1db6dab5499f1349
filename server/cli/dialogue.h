// The turns of tessera chat, and asking the model for one more.
#pragma once

#include "server/cli/console.h"

typedef struct {
    Buffer question, answer;
    ImageList images; // that come before the question
} Turn;

// With its console open and all else zeroed, it is ready.
typedef struct {
    Console console;
    char *system; // the system prompt, or NULL
    Turn *turns;
    size_t count, capacity;
    Turn next;              // images that wait for a message, and a message that has had no reply
    bool suggests_commands; // to get out of a full context
} Dialogue;

// Prints the reply to `next`, which then becomes the last turn, even if the reply is interrupted.
// If it fails or has no token, nothing changes.
Status dialogue_ask(Dialogue *dialogue, Error *error);

// Likewise, for a new reply in the last turn.
Status dialogue_ask_again(Dialogue *dialogue, Error *error);

void dialogue_drop_turns(Dialogue *dialogue, size_t begin, size_t end);
void turn_free(Turn *turn); // and zeroes it

// Closes the console too.
void dialogue_close(Dialogue *dialogue);
