pinmem(3)

# NAME

pinmem - pinned host memory from pinmemd

# SYNOPSIS

```
#include <pinmem/pinmem.h>      /* C++20: <pinmem/pinmem.hpp> */

int pinmem_connect(const pinmem_connect_options *, pinmem_client **);
void pinmem_disconnect(pinmem_client *);

int pinmem_acquire(pinmem_client *, size_t bytes,
                   const pinmem_acquire_options *, pinmem_slice **);
void *pinmem_slice_data(const pinmem_slice *);
size_t pinmem_slice_size(const pinmem_slice *);
int pinmem_release(pinmem_slice *);

const char *pinmem_last_error(void);
```

Link with *-lpinmem*, or use *pkg-config --cflags --libs pinmem*.

# DESCRIPTION

libpinmem maps _slices_: contiguous ranges of resident, zeroed and locked memory
that *pinmemd*(8) prepared ahead of time and charges to a quota. A slice is
taken back when no process maps it, and stays valid if the daemon goes.

Functions return 0 or a negative errno. Options and info structs begin with
_struct_size_, which the caller sets. Zero in any other field, or NULL for the
options, means the default. Every function may be called on any thread and in a
forked child. The headers describe each field.

## Clients

*pinmem_connect*()
	Connects to the daemon. The option _fallback_ lets the program run without
	one, on locked or ordinary memory of its own. Calls wait for a restarting
	daemon for _reconnect_ms_, by default 10 seconds.

*pinmem_disconnect*()
	Frees the client. Its slices and heaps stay usable.

*pinmem_get_stats*()
	Gives the state of the pools and of the caller's quotas.

## Slices

*pinmem_acquire*()
	Gives at least _bytes_, in whole pages. Options choose the NUMA node, the
	page size, and how long to wait for other clients to release.

*pinmem_slice_get_info*(), *pinmem_backing_name*()
	Say what the slice really is: its backing, page size and node, and whether
	it is locked and registered.

*pinmem_slice_register*(), *pinmem_slice_register_if_active*()
	Register the slice with CUDA, HIP or the client's hooks. Copies are fast
	only after that. An acquire does it by itself if the program has started
	the driver. Only the first of the two starts it.

*pinmem_slice_wait_registered*()
	Waits for the registration of a slice that was acquired or opened with
	*PINMEM_BACKGROUND*, and returns its outcome. Start no copy before that.

*pinmem_slice_extents*(), *pinmem_slice_registrations*(), *pinmem_slice_iovecs*()
	List its parts: by node, by registration (a copy must not span two), or as
	io_uring fixed buffers. They return how many there are.

*pinmem_release*()
	Unregisters, unmaps and refunds the slice. It always consumes the handle,
	and does not wait for a device's copies, except that HIP waits for all work.

A forked child shares its parent's slices and keeps them charged, unless they
were acquired with *PINMEM_DONTFORK*.

## Named slices

*pinmem_acquire*() with a _name_ creates a slice that processes can share, or
opens it if it exists. With *PINMEM_PERSIST* it outlives them. With
*PINMEM_EVICTABLE* it does until nobody maps it and its memory is needed. With
*PINMEM_READ_ONLY* only its creator may write, and only until it publishes.

*pinmem_publish*()
	Declares the contents ready, with up to 4096 bytes of metadata.

*pinmem_open*()
	Maps a published slice, read-only by default. It can wait for the name.

*pinmem_list*(), *pinmem_remove*(), *pinmem_remove_matching*()
	List and remove names. Holders keep a removed slice.

## Files

*pinmem_read_files*()
	Reads ranges of files into slices, on several threads: from the page cache
	where it has them, and otherwise with O_DIRECT. Nothing need be aligned. A
	_progress_ callback can end it. It fails with *ENODATA* if a file ends early,
	and with *EFAULT* if the slice is revoked.

## Charges

*pinmem_charge*(), *pinmem_uncharge*()
	Count memory that the program pins by itself against its quotas in bytes, and
	refund it. A charge ends with its process.

## Smaller allocations

<pinmem/heap.h> has a malloc-like heap, <pinmem/workspace.h> scoped arenas, and
<pinmem/ring.h> a queue of batches. A fence from <pinmem/fence.h> keeps each of
them from reusing memory that a device still reads. See *pinmem_heap*(3).

# ERRORS

*pinmem_last_error*() describes the thread's last failure, and
*pinmem_last_error_info*() gives the figures of a refusal.

*EDQUOT*
	A quota refused.

*ENOSPC*
	The pools are used up.

*ETIMEDOUT*
	A wait ran out, or the daemon does not answer.

*ECONNREFUSED*
	There is no daemon.

*ENODEV*
	There is no such node, page size, GPU or driver.

*ENOMEM*
	The process cannot map, lock or register more. After *mlockall*(MCL_FUTURE),
	slices count against *ulimit -l*.

*EIO*
	A system call failed for another reason, which the message gives.

*EINTR*
	The client's _interrupted_ callback ended a wait.

*EINVAL*, *E2BIG*
	An argument is bad, or needs a newer library.

*ENOENT*, *EAGAIN*, *EEXIST*, *EACCES*, *EOWNERDEAD*
	A name is unknown, unpublished, taken or forbidden, or its creator died.

# ENVIRONMENT

*PINMEM_SOCKET*
	The daemon's socket. The default is _/run/pinmem/socket_.

# SEE ALSO

*pinmem_heap*(3), *pinmemctl*(1), *pinmemd*(8), and api.md, gpu.md and sharing.md
in pinmem's documentation.
