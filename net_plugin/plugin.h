/* What the net plugin's files share. */
#ifndef ARX_NET_PLUGIN_PLUGIN_H
#define ARX_NET_PLUGIN_PLUGIN_H

#include <stdbool.h>

/* Whether some communicator has a context. NCCL also loads a plugin that it does not use. */
bool plugin_in_use(void);

/* Makes NCCL find this plugin again after it has forgotten its name (alias.c). */
void plugin_load_alias(void);

#endif
