#include "engine/generate/route_counter.h"

#include <pthread.h>

struct RouteCounter {
    int layers, experts;
    pthread_mutex_t lock; // over the sums, which the pool writes during a pass
    EngineRouting sums;
};

// Whether decode steps of so many streams count. If they have more than any before, only they do.
static bool admit(Routing *decode, int streams) {
    if (streams > decode->streams) {
        routing_free(decode);
        decode->streams = streams;
    }
    return streams == decode->streams;
}

RouteCounter *route_counter_create(const ModelConfig *config) {
    RouteCounter *counter = mem_alloc(1, sizeof *counter);
    counter->layers = config->layer_count;
    counter->experts = config->ffn.experts;
    pthread_mutex_init(&counter->lock, NULL);
    return counter;
}

void route_counter_destroy(RouteCounter **counter) {
    if (!*counter)
        return;
    routing_free(&(*counter)->sums.prefill);
    routing_free(&(*counter)->sums.decode);
    pthread_mutex_destroy(&(*counter)->lock);
    free(*counter);
    *counter = NULL;
}

void route_counter_forward(RouteCounter *counter, const Replica *replica, Batch batch) {
    EngineRouting *sums = &counter->sums;
    pthread_mutex_lock(&counter->lock);
    if (batch_is_prefill(&batch))
        batch.routing = &sums->prefill;
    else if (admit(&sums->decode, batch.segment_count))
        batch.routing = &sums->decode;
    if (batch.routing)
        routing_reserve(batch.routing, counter->layers, counter->experts);
    if (batch.routing && batch.blocks.begin == 0) {
        batch.routing->steps++;
        batch.routing->tokens += batch.row_count;
    }
    replica_forward(replica, &batch);
    pthread_mutex_unlock(&counter->lock);
}

void route_counter_take(RouteCounter *counter, EngineRouting *sum) {
    EngineRouting *own = &counter->sums;
    pthread_mutex_lock(&counter->lock);
    routing_add(&sum->prefill, &own->prefill);
    if (admit(&sum->decode, own->decode.streams))
        routing_add(&sum->decode, &own->decode);
    routing_free(&own->prefill);
    routing_free(&own->decode);
    pthread_mutex_unlock(&counter->lock);
}
