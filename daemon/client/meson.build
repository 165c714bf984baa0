daemon_sources += files(
  'closer.cpp',
  'connection.cpp',
  'counters.cpp',
  'endpoint.cpp',
  'grant_sender.cpp',
  'listener.cpp',
  'peer.cpp',
  'request_handler.cpp',
  'requests.cpp',
  'server.cpp',
  'tenants.cpp',
  'user_names.cpp',
)
