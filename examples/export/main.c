/* Calls the function that bottleneck.py exports. That file has the commands to build this one. */

#include <stdio.h>

#include "bottleneck.h"

enum { BYTES = 56 * 56 * 256 };
static uint8_t x[BYTES], y[BYTES];

int main(void) {
    for (int i = 0; i < BYTES; i++) x[i] = i % 251;

    int status = bottleneck(x, y);
    if (status != LANEWISE_OK) {
        fprintf(stderr, "bottleneck: %s\n", lanewise_message(status));
        return 1;
    }

    long sum = 0;
    for (int i = 0; i < BYTES; i++) sum += y[i];
    printf("The sum of the result is %ld\n", sum);
    return 0;
}
