daemon_sources += files(
  'connection.cpp',
  'endpoint.cpp',
  'loop.cpp',
  'peer.cpp',
  'poller_epoll.cpp',
  'poller_uring.cpp',
  'server.cpp',
)
