/* The part of gni's domain operations that concerns retransmission. No released libfabric has its header now.
 */
#ifndef GNI_EXTENSION_H
#define GNI_EXTENSION_H

#include <rdma/fabric.h>

#define DOMAIN_OPS "domain ops 1"

enum {
    /* How often an RDM endpoint tries a read or write, the first time included. */
    MAX_RETRANSMITS = 12,
    /* How many tries of each read, write or atomic fail. */
    ERR_INJECT_COUNT = 13,
};

/* The provider's code for a failed transaction. */
#define TRANSACTION_ERROR 11

struct domain_ops {
    int (*set)(struct fid *domain, int setting, void *value);
    int (*get)(struct fid *domain, int setting, void *value);
    int (*flush_cache)(struct fid *domain);
};

#endif
