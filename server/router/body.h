#pragma once

#include "server/api/call.h"

// Reads the request's body and parses it, which is the only time that it is parsed. Claims the
// memory that reading its fields will take.
Status call_read_body(Call *call);
