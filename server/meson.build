# Debian's CivetWeb has no pkg-config file.
civetweb = cc.find_library('civetweb', has_headers: 'civetweb.h')

# The distribution's highlight.js and KaTeX go into the program with the page's own files.
javascript = get_option('javascript_dir')
web_files = custom_target('web', output: 'web_files.c', capture: true,
  command: [find_program('web/embed'), '@INPUT@'],
  input: ['web/index.html', 'web/api.js', 'web/app.js', 'web/attachments.js', 'web/chat.js',
    'web/conversations.js', 'web/dom.js', 'web/files.js', 'web/icon.svg', 'web/live.js',
    'web/markdown.js', 'web/messages.js', 'web/store.js', 'web/style.css', 'web/typeset.js',
    'web/typeset-worker.js',
    files(javascript / 'highlight.js/highlight.min.js', javascript / 'katex/katex.min.js')])

openapi_bytes = custom_target('openapi', input: 'router/openapi.json', output: 'openapi_bytes.h',
  capture: true, command: ['sh', '-c', 'od -An -v -td1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])

server_library = static_library('server',
  'http/exchange.c', 'http/listener.c', 'http/peer.c',

  'monitor/collector.c', 'monitor/http_metrics.c', 'monitor/metrics.c', 'monitor/otel_variables.c',
  'monitor/otlp.c', 'monitor/process_metrics.c', 'monitor/prometheus.c', 'monitor/stats_log.c',
  'monitor/tracer.c',

  'api/access.c', 'api/admission.c', 'api/answer_form.c', 'api/call.c', 'api/call_log.c',
  'api/completion_request.c', 'api/fields.c', 'api/generation.c', 'api/local_names.c',
  'api/logprobs.c', 'api/prompt.c', 'api/request_state.c',

  'chat/blocks.c', 'chat/builder.c', 'chat/chat_request.c', 'chat/content.c', 'chat/text_file.c',
  'chat/text_scores.c', 'chat/tool_results.c', 'chat/tools.c', 'chat/truncation.c',

  'openai/chat_completions.c', 'openai/chat_request.c', 'openai/completions.c',
  'openai/delta_message.c', 'openai/errors.c', 'openai/request.c', 'openai/response.c',
  'openai/tokenize.c',

  'anthropic/messages.c', 'anthropic/request.c', 'anthropic/response.c',

  'responses/history.c', 'responses/items.c', 'responses/output.c', 'responses/request.c',
  'responses/response.c', 'responses/store.c', 'responses/stored.c', 'responses/tools.c',

  'llama/completion.c', 'llama/infill.c', 'llama/info.c', 'llama/reply.c', 'llama/request.c',
  'llama/response.c', 'llama/sampling.c', 'llama/tokenize.c',

  'router/body.c', 'router/info.c', 'router/models.c', 'router/openapi.c', 'router/paths.c',
  'router/router.c',

  'cli/bench.c', 'cli/bench_flags.c', 'cli/chat.c', 'cli/commands.c', 'cli/config_file.c',
  'cli/console.c', 'cli/console_flags.c', 'cli/dialogue.c', 'cli/doctor.c', 'cli/findings.c',
  'cli/generate.c', 'cli/help.c', 'cli/line_editor.c', 'cli/llama_flags.c',
  'cli/options.c', 'cli/parser.c', 'cli/reports.c', 'cli/serve.c',
  'cli/serve_flags.c', 'cli/supervisor.c', 'cli/vllm_flags.c', 'cli/yaml_file.c',

  'web/web.c', web_files, openapi_bytes,
  c_args: version_flag,
  dependencies: [bench, civetweb, dependency('libcrypto'), dependency('libsystemd'),
    dependency('libcurl'), dependency('yaml-0.1'), dependency('libedit')])
server = declare_dependency(
  link_with: server_library, compile_args: version_flag, dependencies: bench)
