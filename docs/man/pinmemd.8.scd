pinmemd(8)

# NAME

pinmemd - pin memory ahead of time and hand it out under quotas

# SYNOPSIS

*pinmemd* [*--config* _FILE_] [*--socket* _PATH_] [*--check-config*]

*pinmemd* [*--socket* _PATH_] *--release-hugepages*

# DESCRIPTION

*pinmemd* keeps pools of zeroed, resident hugepages, and hands slices of them to
programs that use libpinmem. It charges each slice to the quotas of its process,
user, groups and cgroup, and takes it back when nobody maps it any more.

Stopping or losing the daemon never takes memory from a running client. Under
systemd a restart keeps the stock, the leases and the persistent slices. A stop
ends the persistent slices.

It needs no privilege. Without hugetlb pages it uses transparent hugepages or
plain shared memory, and without io_uring it uses epoll; *pinmemctl status* says
so. It serves clients without a system bus, and joins the bus when there is one.
It logs to standard error.

Where there is a GPU, a child process called *pinmemd-cuda* registers the stock
with CUDA. Clients are served whatever becomes of it.

# OPTIONS

*--config* _FILE_
	The configuration; see *pinmem.toml*(5). The default is
	/etc/pinmem/pinmem.toml.

*--socket* _PATH_
	Where clients connect, unless systemd passes a socket. The default is
	/run/pinmem/socket.

*--check-config*
	Checks the configuration against this machine, prints what it amounts to, and
	exits. The status is 1 if it is bad.

*--release-hugepages*
	Gives back what a daemon that was killed had added to the kernel's hugepage
	pool, and exits.

*--help*, *--version*
	Prints the options, or the version.

# SIGNALS

*SIGHUP*
	Reads the configuration again. A bad file is logged and changes nothing.

*SIGTERM*, *SIGINT*
	Gives back its hugepages and exits. Clients keep their slices.

# ENVIRONMENT

*DBUS_SYSTEM_BUS_ADDRESS*
	Another system bus.

# FILES

/etc/pinmem/pinmem.toml, /etc/pinmem/pinmem.d/\*.toml
	The configuration.

/run/pinmem/socket
	The socket. Anybody may connect, and the kernel says who they are.

/run/pinmem/socket.hugepages, socket.lock, /run/pinmem.state/socket.ledger
	What the next daemon needs to know. Do not edit or remove them.

/run/pinmem.state/socket.tenants/
	A directory for each tenant, with its socket.

With another socket, the state directory is likewise the socket's directory with
.state added. If pinmemd cannot make that, it warns, keeps the ledger beside the
socket, and refuses tenants.

# SEE ALSO

*pinmemctl*(1), *pinmem.toml*(5)
