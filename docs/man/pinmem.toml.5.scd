pinmem.toml(5)

# NAME

pinmem.toml - the configuration of pinmemd

# SYNOPSIS

/etc/pinmem/pinmem.toml++
/etc/pinmem/pinmem.d/\*.toml

# DESCRIPTION

The files are TOML. Those in pinmem.d are read after the main file, in the byte
order of their names. A later file's pool replaces, whole, an earlier one of the
same page size and node. A later quota or guarantee replaces an earlier one for the same
account, and any other key replaces the same key.

Check a change with *pinmemd --check-config*, and apply it with *pinmemctl reload*.
A change of *event_loop*, *workers* or a pool's *backing* needs a restart instead.

A size is a number of bytes, or text such as "512M", "1 GiB", "1gb" or "0.5G".
*All units are binary*: K, M, G, T and P are powers of 1024. A share is text such
as "25%". Values may be in any letter case.

# [[pool]]

There must be at least one.

*size*
	A size, or a share of the RAM of its nodes. It is rounded down to whole pages
	and spread evenly over the nodes. With 1G pages a size must be whole pages.

*page_size*
	"2M" (the default), or another hugepage size of the kernel's, such as "1G".

*nodes*
	"all" (the default) for those that have CPUs, or a list of NUMA nodes
	such as [0, 1].

*backing*
	"hugetlb", "thp", "shmem", or "auto" (the default) for the first of those
	that works.

*cuda*
	Whether the daemon registers its stock with CUDA: "on", "off", or "auto" (the
	default), which does so where there is a GPU that is not in exclusive mode.

*giants*
	Whether to keep extents of 1 GiB, whose page tables clients share: true,
	false, or "auto" (the default), which keeps them unless the kernel is known
	to lack the fixes for that. *pinmemctl doctor* says whether it does.

# QUOTAS

A quota is a size, a share of all pools together, or "unlimited". 0 allows
nothing, and no quota means no limit. A request must fit every quota that applies.

*[quota.default]*
	*process* is for each process, and *user* for each user without a quota of
	their own. Named slices do not count towards a process's quota.

*[quota.user]*, *[quota.group]*
	Keys are names or numeric ids. A group's members share its quota.

*[quota.cgroup]*
	Keys are paths as in /proc/PID/cgroup, in quotes. A quota covers the subtree,
	and the cgroup need not exist yet. A shell pattern gives each cgroup that it
	matches a quota of its own. No wildcard matches a slash.

A quota in bytes also limits charges, which are for memory that a program pins
by itself. A share does not.

# GUARANTEES

*[guarantee.user]*, *[guarantee.group]*, *[guarantee.cgroup]*
	Bytes of the pools that stay available to one account, with keys and amounts
	as for quotas. A pattern is one guarantee for all that it matches. Together
	they must fit the pools.

# [tenant.NAME]

A socket, /run/pinmem.state/socket.tenants/NAME/socket, with an account and names
of its own. Mount its directory in a container as /run/pinmem.

*quota*
	Required. It takes the place of the user's quota.

*guarantee*
	None by default.

*host_names*
	Whether it may open, for reading, those of the host's names that everybody
	may read. The default is false: a container's root with CAP_DAC_OVERRIDE
	could write to them.

# [limits]

What one user or tenant may hold besides bytes. Each may be "unlimited".

*connections*, *waiting_requests*
	The defaults are 4096.

*extents*, *unread_fds*
	The memory files that make up the user's slices, and those sent but not yet
	received. The defaults are 8192.

*persistent*
	A size or share for persistent slices. By default only the quotas limit them.

*hold_up_ms*
	For how long a user's waiting requests keep free bytes from later requests.
	The default is 10000.

# [daemon]

*event_loop*
	"io_uring", "epoll", or "auto" (the default), which uses epoll where io_uring
	is forbidden.

*log_level*
	"debug", "info" (the default), "warning" or "error".

*workers*
	Threads that zero memory, for each node. The default, "auto", is half its CPUs,
	from 1 to 4.

*keep_free*
	A size, or a share of a node's RAM, that the pools must leave on each node.
	The default is "10%".

# EXAMPLE

```
[[pool]]
size = "25%"

[quota.default]
user = "50%"

[quota.cgroup]
"/system.slice/*slurmstepd.scope/job_*" = "16G"
```

# SEE ALSO

*pinmemd*(8), *pinmemctl*(1)
