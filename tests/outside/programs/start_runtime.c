/* Has the CUDA runtime look up the driver's functions, prints its code, and waits. */
#include <stdio.h>

int cudaFree(void* memory);

int main(void) {
    printf("%d\n", cudaFree(NULL));
    fflush(stdout);
    getchar();
    return 0;
}
