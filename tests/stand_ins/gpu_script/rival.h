// Another CUPTI client within the program.
#pragma once
#include <stdbool.h>

// A hidden one finds CUPTI's function by dlsym, which preloading cannot see.
void rival_start(bool hidden);
// Prints what it got.
void rival_stop(void);
