/* What the net plugin's files share. */
#ifndef ARX_NET_PLUGIN_PLUGIN_H
#define ARX_NET_PLUGIN_PLUGIN_H

#include <stdbool.h>

/* Whether any communicator uses this plugin through table v11. NCCL may load a plugin and not use it. */
bool plugin_in_use(void);

/* Lets NCCL find this plugin again after NCCL has forgotten the plugin's name (alias.c). */
void plugin_load_alias(void);

#endif
