# It uses none of a distribution's macros for meson or systemd, so that any rpmbuild can build it.

# On RHEL, gRPC and scdoc come from EPEL.
%bcond_without kubernetes
%bcond_without man

%global units %{_prefix}/lib/systemd/system
%global _build_id_links alldebug
# Link-time optimisation is meson's to set up.
%global _lto_cflags %{nil}
%{!?meson_options:%global meson_options -Db_lto=true}

Name:           pinmem
Version:        0.1.0
Release:        1%{?dist}
Summary:        Pinned memory service
License:        Unspecified
Source0:        %{name}-%{version}.tar.gz

# CLI11, fmt, nlohmann/json, spdlog and toml++ are the system's where it has them, and else the wraps'.
BuildRequires:  gcc-c++ >= 11
BuildRequires:  libstdc++-static
BuildRequires:  meson >= 0.61
BuildRequires:  pkgconfig(libsystemd)
BuildRequires:  pkgconfig(liburing)
BuildRequires:  pkgconfig(numa)
BuildRequires:  pkgconfig(zlib)
%if %{with kubernetes}
BuildRequires:  pkgconfig(grpc++)
BuildRequires:  pkgconfig(protobuf-lite)
BuildRequires:  protobuf-compiler
%endif
%if %{with man}
BuildRequires:  scdoc
%endif

%description
A service that hands out pinned host memory, with its client library.

%package -n pinmemd
Summary:        Pinned memory service
Requires:       libpinmem%{?_isa} = %{version}-%{release}
Requires:       libpinmem-preload%{?_isa} = %{version}-%{release}
Requires:       dbus
Requires:       systemd >= 249
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd
Requires(posttrans): /usr/bin/setpriv

%description -n pinmemd
pinmemd pins hugepages ahead of time, hands them to programs as slices that
are ready for DMA, charges them to quotas, and takes them back when their
holders are gone. This package has the service, pinmemctl and the alert rules
for Prometheus.

%package -n libpinmem
Summary:        Client library of the pinned memory service

%description -n libpinmem
libpinmem gets slices of pinned memory from pinmemd, registers them with the
GPU driver, and builds heaps, workspaces and prefetch rings on them.

%package -n libpinmem-devel
Summary:        Development files of the pinned memory service
Requires:       libpinmem%{?_isa} = %{version}-%{release}

%description -n libpinmem-devel
The headers of libpinmem, its manual, and the files for pkg-config and CMake.

%package -n libpinmem-preload
Summary:        Pinned memory service for unmodified programs

%description -n libpinmem-preload
Loaded with LD_PRELOAD, this library gives a CUDA program its pinned memory
from pinmemd, and charges what else it pins to its quotas.

%package slurm
Summary:        Slurm hooks of the pinned memory service
BuildArch:      noarch
Requires:       pinmemd = %{version}-%{release}

%description slurm
A prolog and an epilog that give each job the pinned memory that it booked,
and a task prolog that serves unmodified programs.

%if %{with kubernetes}
%package device-plugin
Summary:        Kubernetes device plugin of the pinned memory service
Requires:       pinmemd%{?_isa} = %{version}-%{release}
Requires(post): systemd
Requires(preun): systemd

%description device-plugin
Offers the pools of pinmemd to Kubernetes, so that a pod can book pinned memory
and gets a socket of its own.
%endif

%prep
%setup -q

%build
%set_build_flags
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_libdir} \
    --libexecdir=%{_libexecdir} -Db_pie=true -Dtests=false \
    -Dkubernetes=%{?with_kubernetes:enabled}%{!?with_kubernetes:disabled} \
    -Dunity=on -Dunity_size=100 %{meson_options}
meson compile -C build %{?_smp_mflags}

%install
meson install -C build --no-rebuild --destdir %{buildroot}
%if %{with man}
gzip -9n %{buildroot}%{_mandir}/man*/*
%else
rm -rf %{buildroot}%{_mandir}
%endif
# A Debian builder has its units there.
[ ! -d %{buildroot}/lib ] || mv %{buildroot}/lib/systemd %{buildroot}%{_prefix}/lib

%post -n pinmemd
systemd-sysusers pinmem.conf || :
[ "$1" != 1 ] || systemctl --no-reload preset pinmemd.service >/dev/null 2>&1 || :
if [ -d /run/systemd/system ]; then
    systemd-tmpfiles --create pinmem.conf || :
    systemctl daemon-reload || :
    # The bus saw the policy before the user that it names was there.
    busctl --timeout=10 call org.freedesktop.DBus /org/freedesktop/DBus \
        org.freedesktop.DBus ReloadConfig >/dev/null 2>&1 || :
fi

# systemd keeps the extents across a restart of the service, and drops them when either unit stops.
# So an upgrade restarts the service and leaves the socket alone. The check runs as the service's
# user, who may be unable to read a file that root can.
%posttrans -n pinmemd
[ -d /run/systemd/system ] || exit 0
if setpriv --reuid=pinmem --regid=pinmem --init-groups pinmemd --check-config >/dev/null; then
    systemctl try-restart pinmemd.service || :
else
    echo "pinmemd was left as it was, since this version refuses the configuration." >&2
    echo "Correct that, then run: systemctl restart pinmemd" >&2
fi

# Never on an upgrade: a stop ends the persistent slices.
%preun -n pinmemd
[ "$1" = 0 ] || exit 0
systemctl --no-reload disable pinmemd.service pinmem-metrics.timer >/dev/null 2>&1 || :
[ ! -d /run/systemd/system ] || systemctl stop pinmem-metrics.timer pinmem-metrics.service \
    pinmemd.socket pinmemd.service || :

%postun -n pinmemd
[ "$1" != 0 ] || [ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%if %{with kubernetes}
%post device-plugin
[ "$1" != 1 ] || systemctl --no-reload preset pinmem-device-plugin.service >/dev/null 2>&1 || :
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%posttrans device-plugin
[ ! -d /run/systemd/system ] || systemctl try-restart pinmem-device-plugin.service || :

%preun device-plugin
[ "$1" != 0 ] || systemctl disable --now pinmem-device-plugin.service >/dev/null 2>&1 || :
%endif

%post -n libpinmem -p /sbin/ldconfig
%postun -n libpinmem -p /sbin/ldconfig
%post -n libpinmem-preload -p /sbin/ldconfig
%postun -n libpinmem-preload -p /sbin/ldconfig

%files -n pinmemd
%doc docs/*.md
%dir %{_sysconfdir}/pinmem
%dir %{_sysconfdir}/pinmem/pinmem.d
%config(noreplace) %{_sysconfdir}/pinmem/pinmem.toml
%{_bindir}/pinmemd
%{_bindir}/pinmemctl
%{units}/pinmemd.*
%{units}/pinmem-gpu-devices.service
%{units}/pinmem-metrics.*
%{_prefix}/lib/sysusers.d/pinmem.conf
%{_prefix}/lib/tmpfiles.d/pinmem.conf
%{_datadir}/bash-completion/completions/pinmemctl
%{_datadir}/dbus-1/system.d/org.pinmem.Pinmem1.conf
%dir %{_datadir}/pinmem
%{_datadir}/pinmem/prometheus
%if %{with man}
%{_mandir}/man1/pinmemctl.1*
%{_mandir}/man5/pinmem.toml.5*
%{_mandir}/man8/pinmemd.8*
%endif
# Removed with the package, or node_exporter would go on serving the last values.
%ghost %attr(644,root,root) /var/lib/prometheus/node-exporter/pinmem.prom

%files -n libpinmem
%{_libdir}/libpinmem.so.*

%files -n libpinmem-devel
%{_includedir}/pinmem
%{_libdir}/libpinmem.so
%{_libdir}/cmake/pinmem
%{_libdir}/pkgconfig/pinmem.pc
%if %{with man}
%{_mandir}/man3/*
%endif

%files -n libpinmem-preload
%{_libdir}/libpinmem-preload.so

%files slurm
%dir %{_libexecdir}/pinmem
%{_libexecdir}/pinmem/slurm-*
%{_datadir}/pinmem/slurm

%if %{with kubernetes}
%files device-plugin
%{_bindir}/pinmem-device-plugin
%{units}/pinmem-device-plugin.service
%if %{with man}
%{_mandir}/man8/pinmem-device-plugin.8*
%endif
%endif

%changelog
* Fri Dec 25 2026 Pinmem maintainers <maintainers@users.noreply.pinmem.example> - 0.1.0-1
- Initial release.
