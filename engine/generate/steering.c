#include "engine/generate/steering.h"

Token steering_choose(const Steering *steering, Token sampled, bool is_stop) {
    if (sampled < 0) // the sampler has failed
        return sampled;
    if (steering->phase == STEER_WRITING)
        return steering->opening.ids[steering->written];
    if (steering->phase == STEER_THINKING &&
        (steering->budget == 0 || (is_stop && steering->must_answer)))
        return steering->think_close;
    return sampled;
}

bool steering_advance(Steering *steering, Token written) {
    const bool might_answer = steering_may_answer(steering);
    switch (steering->phase) {
    case STEER_MAY_THINK:
        steering->phase = written == steering->think_open ? STEER_THINKING : STEER_NO_MORE;
        break;
    case STEER_THINKING:
        if (written == steering->think_close)
            steering->phase =
                steering->budget == 0 || steering->must_answer ? STEER_WRITING : STEER_NO_MORE;
        else if (steering->budget > 0)
            steering->budget--;
        break;
    case STEER_WRITING:
        steering->written++;
        break;
    case STEER_NO_MORE:
        break;
    }
    if (steering->phase == STEER_WRITING && steering->written == steering->opening.count)
        steering->phase = STEER_NO_MORE;
    return might_answer && steering->phase == STEER_NO_MORE;
}

void steering_free(Steering *steering) {
    token_list_free(&steering->opening);
}
