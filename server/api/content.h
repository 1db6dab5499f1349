// A message's content, from the parts that clients send to the form that templates take.
#pragma once

#include "server/api/call.h"

// Appends `,"content":` and one string; or, if the message has images, a list of text and image
// parts. `label` goes in front. The images join the call's, and the assistant's thinking parts go
// to `reasoning`. An error starts with the path of the member at fault.
Status content_write(Call *call, const Json *message, Str label, Buffer *out, Buffer *reasoning,
                     Error *error);
