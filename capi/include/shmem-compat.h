/* Names from before OpenSHMEM that Open MPI still has. Programs use them for their own variables too, so
 * <shmem.h> leaves them out, and they are linked only into a program that calls them. */
#ifndef ONESIDE_SHMEM_COMPAT_H
#define ONESIDE_SHMEM_COMPAT_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

int my_pe(void);
int num_pes(void);
void globalexit(int);

#ifdef __cplusplus
}
#endif

#endif
