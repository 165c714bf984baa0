pinmem-device-plugin(8)

# NAME

pinmem-device-plugin - offer pinmemd's pools to Kubernetes

# SYNOPSIS

*pinmem-device-plugin* [*--host-names*] [*--preload*] [_OPTION_...]

# DESCRIPTION

*pinmem-device-plugin* runs on a node, beside *pinmemd*(8) and the kubelet. It
offers the pools in whole GiB as the resource *pinmem.org/memory-gib*, less what
is guaranteed to others than pods. A container that has the resource among its
limits gets a tenant with that much as its quota and its guarantee, and the
tenant's socket at /run/pinmem/socket. The tenant goes with the pod.

Stopping or losing the plugin takes nothing from a running container. Until it
is back, no container with the resource starts.

It needs uid 0 and no capability, and logs to standard error. To give its unit
options, run *systemctl edit pinmem-device-plugin* and add:

	\[Service]++
Environment="OPTIONS=--host-names --preload"

# OPTIONS

*--host-names*
	Lets pods open, read-only, those of the host's named slices that everybody
	may read. A container's root with CAP_DAC_OVERRIDE can then change them.

*--preload*
	Mounts libpinmem-preload.so in each such container and sets *LD_PRELOAD*.
	An image with musl, or with an older glibc than the library needs, then does
	not start, unless its pod sets *LD_PRELOAD* itself.

*--preload-library* _FILE_
	Mounts this build of the library instead of the installed one.

*--device-plugins* _DIR_
	The default is /var/lib/kubelet/device-plugins.

*--pod-resources* _SOCKET_
	The default is /var/lib/kubelet/pod-resources/kubelet.sock.

*--pod-logs* _DIR_
	The kubelet's podLogsDir, by default /var/log/pods. Only the names in it are
	read.

*--state* _DIR_
	The default is /var/lib/pinmem-device-plugin.

*--interval* _MS_
	How often it asks pinmemd and the kubelet, by default 2000. It takes pinmemd
	for down after ten intervals.

*--help*, *--version*
	Prints the options, or the version.

# ENVIRONMENT

*DBUS_SYSTEM_BUS_ADDRESS*
	Another system bus.

# FILES

/var/lib/pinmem-device-plugin/allocations.json
	Which tenant stands for which devices. After a reboot the tenants are made
	again from it.

/var/lib/kubelet/device-plugins/.pinmem/socket
	Where the kubelet calls the plugin.

/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint
	The kubelet's record of its devices. No tenant is removed while that has it,
	or cannot be read.

# SEE ALSO

*pinmemd*(8), *pinmemctl*(1)
