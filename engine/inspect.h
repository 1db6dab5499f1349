// What the engine can tell about the machine, with no model loaded.
#pragma once
