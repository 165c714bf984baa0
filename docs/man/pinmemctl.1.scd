pinmemctl(1)

# NAME

pinmemctl - show and control the pinned-memory service

# SYNOPSIS

*pinmemctl* [*--json*] [*--timeout* _TIME_] [_COMMAND_ [_ARGUMENT_...]]

# DESCRIPTION

*pinmemctl* talks to *pinmemd*(8) over the system bus. Anybody may look, and only
root may change anything. *load*, *rm* and *list names* use the daemon's socket
instead, as does *bench*, and act as the calling user. *doctor* uses both, and
*run* neither.

A _SIZE_ is written as in *pinmem.toml*(5): 512M, 1.5G, 25% or unlimited;
*--size* takes neither of the last two. Units are binary. A _TIME_ is a number
with ms, s, m, h or d; a plain number is seconds.

# OPTIONS

*--json*
	Print JSON, for any command. Sizes are in bytes, and a limit of null means
	no limit. A failure prints an object with the key "error".

*--timeout* _TIME_
	How long to wait for the daemon to answer. The default is 30s.

*--help*, *--version*
	Each command has its own *--help*.

# COMMANDS

## Looking

*status*
	The daemon, each pool with its use and refill progress, and the guarantees
	with any shortfall. This is the default.

*top* [*--interval* _TIME_] [*--count* _N_]
	A live view of the pools, the fullest accounts and the clients; q quits.
	With *--count*, with *--json* or without a terminal it prints one frame after
	another.

*list* [*slices*|*names*|*clients*|*quotas*|*pools*]
	The default is every slice that is out. *names* lists the named slices that
	you own or may read, with size, owner, mode, holders and age.

	*clients* shows all that each process holds, and how much of it is in named
	slices. LIMIT and ROOM are those of the account that would refuse it first,
	which LIMITED-BY names. Clients and slices show their tenant, or else their
	cgroup.

	For a slice that is inherited, detached or unknown, *slices* says who maps it
	now, from /proc/_PID_/maps. Only root sees other users' processes there.

*quota*
	Each account's limit, use, peak and refusals, and where its limit comes from.

*guarantee*
	Each guarantee with its use and shortfall, and any quota that can defeat it.

*tenant*
	The same as *tenant list*.

*tenant list*
	Each tenant's limit, guarantee, use, connections and socket.

*pool*
	The pools.

*config*
	The configuration in effect, with the changes made at run time.

*metrics* [*--output* _FILE_]
	Metrics in Prometheus's text format. *--output* replaces _FILE_ atomically,
	with mode 0644. If the daemon does not answer, the only metric is
	pinmem_up 0, and with *--output* the exit status is still 0.

*doctor*
	Checks the bus, hugepages, the daemon's limits, io_uring, the fd store and the
	sockets, does a real hand-out, and on a GPU a copy there and back. Warns of
	clients that no quota keeps from taking the whole of the pools, of a guarantee
	that is not met or that a quota can defeat, and of a ledger that containers
	can read. Names the features that the kernel lacks, and warns of a node
	without cgroup v2. Prints a remedy for each warning and fault, and this node's
	lines for Slurm.

*bench* [*--size* _SIZE_] [*--time* _TIME_] [*--churn*]
	Times a hand-out beside mmap with mlock, transparent hugepages, your own
	hugetlb mapping and, on a GPU, cudaHostAlloc: to resident memory, and with a
	long-term pin. On a GPU it also times copies. The default sizes are 2M, 64M
	and 1G, but at most half of what the pools and your quotas have left. _SIZE_
	cannot be a share. Each method runs for _TIME_ at each size (default: 500ms);
	one that your limits forbid, or that fails, is skipped. It says if the pools
	were still refilling in some turns. *--churn* ends with acquiring and releasing
	without a pause, for _TIME_ and at least three times 1 GiB (or the pools' size)
	at each size. That uses up the stock, and so slows other clients.

## Changing, as root

*quota set* _KIND_ _NAME_ _SIZE_
	Overrides the configuration until it is unset or the machine reboots. _KIND_
	is process, user, group, cgroup or tenant. _NAME_ is a pid, a name or id, a
	cgroup path or pattern, or default for processes and users. A limit below the
	present use takes nothing away, and refuses new requests.

*quota unset* _KIND_ _NAME_
	Goes back to the configured quota.

*guarantee set* _KIND_ _NAME_ _SIZE_
	Keeps _SIZE_ available to one account, by refusing its unused part to
	everybody else, until it is unset or the machine reboots. _KIND_ is user,
	group, cgroup or tenant. Cgroup paths or patterns joined by | share one
	guarantee. Guarantees that add up to more than the pools are refused. A new
	one takes nothing from a running client: it is met as leases end. Quotas still
	apply.

*guarantee unset* _KIND_ _NAME_
	Goes back to the configured guarantee, or to none.

*tenant add* _NAME_ *--quota* _SIZE_ [*--guarantee* _SIZE_] [*--host-names*]
	Makes a socket with an account and named slices of its own, and prints its
	path and how to mount its directory in a container. With *--json* those are
	"socket" and "directory". It fails if _NAME_ exists.

	*--host-names* lets the tenant open, read-only and by explicit owner, those of
	the host's names that everybody may read. A container's root that has
	CAP_DAC_OVERRIDE can then write to them too.

*tenant remove* _NAME_
	Closes the tenant's socket, and drops its names and its guarantee. What is
	still mapped stays with its holders.

*pool resize* [_POOL_] _SIZE_
	_POOL_ is a name such as 2M-node0, or a page size such as 2M for all of its
	nodes together. It may be left out where there is one page size. A share is of
	RAM. Shrinking drops only stock, and finishes as leases end.

*pool reset* [_POOL_]
	Goes back to the configured size.

*cuda* *on*|*off*
	With off, the daemon lets go of the GPU, so that it can be reset. That lasts
	until *cuda on* or a reboot.

*revoke* [*--spare-shared*] _KIND_ _NAME_
	Takes slices away. Their data is lost, and a holder that touches them gets
	SIGBUS. _KIND_ is slice (by id), process, user, tenant, cgroup or cgroup-all.
	process and cgroup spare published persistent slices.

	With *--spare-shared*, every named slice stays with whoever maps it. A
	persistent one that _KIND_ covers loses its name, unless it is evictable.

*reload*
	Reads the configuration again. A bad file changes nothing.

## Named slices

*load* _FILE_ [_OPTION_...]
	Reads _FILE_ into a persistent slice whose requested size is the file's, and
	publishes it. It survives a restart of the service, but a reboot or a stop of
	the service ends it. If the name already holds the same file, unchanged,
	nothing is done, and its time to live is not renewed. Another *--mode*,
	*--node* or *--evictable*, or a *--ttl* where it had none, takes *--replace*.
	If the file changes while it is read, nothing is published.

	*--name* _NAME_
		The default is the file's name without its folder.

	*--mode* _MODE_
		Who may open it, in octal. The default is 600.

	*--evictable*
		Lets it go when nobody maps it and its memory is needed. While nobody
		maps it, it counts against no quota.

	*--ttl* _TIME_
		Removes the name after this long.

	*--node* _N_
		Takes memory from this NUMA node only.

	*--wait* _TIME_
		Waits for room, or for another process that is filling the same name.

	*--replace*
		If the name holds something else, removes it first. Its holders keep the old
		data, so both must fit until they let go.

*rm* _NAME_... [_OPTION_...]
	Removes your named slices, by name or shell pattern. Holders keep the memory
	until they release it. If a plain name does not exist, nothing is removed.

	*--keep* _PATTERN_
		Spares what matches. It may be repeated.

	*--owner* _USER_
		Another user's slices, for root.

	*--force*
		A name that does not exist is no error.

	*--dry-run*
		Only says what would be removed.

## Programs that do not use pinmem

*run* [*--report*] -- _COMMAND_...
	Becomes _COMMAND_, with libpinmem-preload.so put first in *LD_PRELOAD*. What it
	and its children allocate as pinned memory through CUDA, from 2 MiB on, then
	comes from the pool. Whatever else they pin through CUDA or HIP is charged to
	their quotas. Over a quota that is given in bytes, the call fails with the
	driver's out-of-memory code. With no daemon they run as they would alone. This
	has not run on a GPU yet.

	*--report*
		At exit, each process that pinned memory says on stderr what came from the
		pool, what was only charged, and why. If _COMMAND_ itself pinned none, it says
		that.

# EXIT STATUS

For *run* it is that of _COMMAND_, or 127 if that is not found, or 126 if it
cannot be run.

*0*
	Success. For *doctor*: no fault, though there may be warnings.

*1*
	The command failed or was refused.

*2*
	The command line is wrong.

*3*
	The daemon or the bus could not be reached, or did not answer in time.

# ENVIRONMENT

*PINMEM_SOCKET*
	The daemon's socket. The default is /run/pinmem/socket.

*DBUS_SYSTEM_BUS_ADDRESS*
	Another system bus.

# EXAMPLES

```
pinmemctl run --report -- python train.py
pinmemctl quota set group video 48G
pinmemctl guarantee set user alice 16G
pinmemctl tenant add web --quota 8G --guarantee 2G
pinmemctl load weights.bin --name model --mode 644
pinmemctl rm 'fold-*' --keep fold-best
pinmemctl list clients --json | jq 'max_by(.used_bytes)'
```

# SEE ALSO

*pinmemd*(8), *pinmem.toml*(5), *busctl*(1)
