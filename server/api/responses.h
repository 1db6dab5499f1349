// OpenAI's Responses API, without stored responses.
#pragma once

#include "server/api/responses_tools.h"

// What a request asks for that a chat completion cannot.
typedef struct {
    ClientTools tools; // the owner frees them
    bool truncates;    // the oldest items make room for the reply
} ResponsesSettings;

// Makes the call's body that of a chat completion.
Status responses_translate(Call *call, ResponsesSettings *settings);
