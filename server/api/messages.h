// Clients and templates spell messages differently. Each message is checked and written out again
// in the form that every template takes: content as content.h says, arguments as an object, and
// results in the order of their calls.
#pragma once

#include "server/api/fields.h"

typedef enum {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_OTHER, // the template's own
} Role;

typedef struct {
    Role role;
    size_t begin, end;             // bytes of the JSON, with the comma that follows
    size_t first_image, end_image; // among the call's
} MessageExtent;

// Begin with it zeroed, and end with messages_free.
typedef struct {
    Buffer json; // the messages, each followed by a comma
    MessageExtent *items;
    size_t count;
} Messages;

// Reads the body's "messages". Their images become the call's.
Status messages_read(Call *call, Messages *messages);
void messages_free(Messages *messages);
