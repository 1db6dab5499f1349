// A message's content, from the parts that clients send to the form that templates take.
#pragma once

#include "server/api/call.h"

// Appends `,"content":` and one string; or, if the message has images, a list of text and image
// parts. The images join the call's. An error starts with the path of the member at fault.
Status content_write(Call *call, const Json *message, Buffer *out, Error *error);
