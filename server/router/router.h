// The API as a whole: it routes requests to one model, and sheds those that it cannot take.
#pragma once

#include "server/api/service.h"

// The service answers 503 until it is started. Call service_free even if this fails.
Status service_init(Service *service, const ServiceOptions *options, Error *error);
void service_free(Service *service);

HttpHandlers service_handlers(Service *service);

// How many connections it needs to answer probes, and to shed the excess, when it is full.
int service_max_connections(const Service *service);

// Borrows all that `model` points to, until the HTTP server is closed.
void service_start(Service *service, ServedModel model);

// Lets the calls in progress go on for up to `drain_seconds`. Then ends them, and gives them a
// moment to tell their clients.
void service_stop(Service *service, double drain_seconds);
