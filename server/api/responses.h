// OpenAI's Responses API.
#pragma once

#include "server/api/responses_history.h"
#include "server/api/responses_tools.h"

// What a request asks for that a chat completion cannot.
typedef struct {
    ClientTools tools;
    ResponsesHistory history;
    bool truncates; // the oldest items make room for the reply
} ResponsesSettings;

// Makes the call's body that of a chat completion. Free the settings even if this fails.
Status responses_translate(Call *call, ResponsesSettings *settings);
void responses_settings_free(Call *call, ResponsesSettings *settings);
