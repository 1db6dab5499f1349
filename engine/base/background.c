#include "engine/base/background.h"

static void *run(void *context) {
    Background *background = context;
    background->status = background->work(background->context, &background->error);
    return NULL;
}

void background_start(Background *background, Status (*work)(void *, Error *), void *context) {
    *background = (Background){.work = work, .context = context};
    background->is_running = pthread_create(&background->thread, NULL, run, background) == 0;
    if (!background->is_running)
        run(background);
}

Status background_finish(Background *background, Error *error) {
    if (background->is_running)
        pthread_join(background->thread, NULL);
    background->is_running = false;
    if (background->status != STATUS_OK)
        *error = background->error;
    return background->status;
}
