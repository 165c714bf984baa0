/* The headers compile as strict C, and no released field or constant has moved. */
#include <pinmem/pinmem.h>

#define AT(type, field, offset) \
    _Static_assert(sizeof(void*) != 8 || offsetof(type, field) == (offset), #type "." #field)

AT(pinmem_connect_options, socket_path, 8);
AT(pinmem_connect_options, reconnect_ms, 28);
AT(pinmem_connect_options, user, 56);
AT(pinmem_acquire_options, target, 24);
AT(pinmem_acquire_options, ttl_ms, 48);
AT(pinmem_slice_info, node, 48);
AT(pinmem_slice_info, registration_error, 96);
AT(pinmem_stats, page_size, 88);
AT(pinmem_stats, uid, 96);
AT(pinmem_error_info, code, 32);
AT(pinmem_open_options, owner, 20);
AT(pinmem_remove_options, keep, 16);
AT(pinmem_name_info, holders, 72);
_Static_assert(sizeof(void*) != 8 || sizeof(pinmem_range) == 32, "pinmem_range never grows");

_Static_assert(PINMEM_FALLBACK_PAGEABLE == 2 && PINMEM_REGISTER_OFF == 2, "modes");
_Static_assert(PINMEM_DRIVER_HOOKS == 3 && PINMEM_PLACE_SPREAD == 3, "choices");
_Static_assert(PINMEM_BACKING_PAGEABLE == 5, "backings");
_Static_assert(PINMEM_OTHER_OWNER == 64 && PINMEM_SLICE_REGISTER_FAILED == 256, "flags");
