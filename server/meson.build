# Debian's CivetWeb has no pkg-config file.
civetweb = cc.find_library('civetweb', has_headers: 'civetweb.h')
version_flag = '-DTESSERA_VERSION="@0@"'.format(meson.project_version())

server_library = static_library('server',
  'api/call.c', 'api/chat_completions.c', 'api/completions.c', 'api/fields.c', 'api/generation.c',
  'api/info.c', 'api/openai_request.c', 'api/openai_response.c', 'api/prompt.c', 'api/service.c',
  'api/chat_message.c', 'api/tokenize.c', 'api/tools.c',
  'cli/chat.c', 'cli/console.c', 'cli/flags.c', 'cli/generate.c', 'cli/interrupt.c',
  'cli/options.c', 'cli/serve.c',
  'http/exchange.c', 'http/listener.c', 'http/peer.c',
  c_args: version_flag, dependencies: [engine, civetweb])
server = declare_dependency(
  link_with: server_library, compile_args: version_flag, dependencies: engine)
