// How a model is divided among sockets.
#pragma once

// What each group of a replica takes. Inside a group, teams always take rows of each matrix.
typedef enum {
    STRATEGY_AUTO,    // only an option: a plan has one of the others
    STRATEGY_SLICE,   // some heads of every layer, and part of each expert's inner width
    STRATEGY_EXPERT,  // the same, but each routed expert lives whole on one team
    STRATEGY_LAYER,   // a range of layers
    STRATEGY_REPLICA, // as slice, but by default there is a replica on each socket
    STRATEGY_END,
} Strategy;
