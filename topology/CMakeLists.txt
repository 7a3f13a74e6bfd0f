include(CheckIncludeFile)
check_include_file(infiniband/verbs.h ARX_HAVE_VERBS_HEADER)
if(NOT ARX_HAVE_VERBS_HEADER)
  unset(ARX_HAVE_VERBS_HEADER CACHE)
  message(FATAL_ERROR "infiniband/verbs.h is missing: install libibverbs-dev. Only the build needs it.")
endif()

add_library(arx_topology OBJECT address.c cabling.c changes.c inventory.c map.c name_list.c netlink.c
                                next_hop.c pairing.c pinning.c ports.c route.c shape.c verbs.c)
