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

openapi_bytes = custom_target('openapi', input: 'api/openapi.json', output: 'openapi_bytes.h',
  capture: true, command: ['sh', '-c', 'od -An -v -td1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])

server_library = static_library('server',
  'http/exchange.c', 'http/listener.c', 'http/peer.c',

  'monitor/collector.c', 'monitor/http_metrics.c', 'monitor/otel_variables.c', 'monitor/otlp.c',
  'monitor/process_metrics.c', 'monitor/prometheus.c', 'monitor/stats_log.c', 'monitor/tracer.c',

  'api/access.c', 'api/answer_form.c', 'api/anthropic_request.c', 'api/anthropic_response.c',
  'api/blocks.c', 'api/call.c', 'api/call_log.c', 'api/chat_completions.c', 'api/chat_message.c',
  'api/completions.c', 'api/content.c', 'api/fields.c', 'api/generation.c', 'api/info.c',
  'api/llama_completion.c', 'api/llama_infill.c', 'api/llama_info.c', 'api/llama_reply.c',
  'api/llama_request.c', 'api/llama_response.c', 'api/llama_sampling.c', 'api/local_names.c',
  'api/messages.c', 'api/metrics.c', 'api/models.c', 'api/openai_limits.c', 'api/openai_request.c',
  'api/openai_response.c', 'api/openapi.c', 'api/paths.c', 'api/prompt.c', 'api/prompt_scores.c',
  'api/response_store.c', 'api/responses_history.c', 'api/responses_request.c',
  'api/responses_response.c', 'api/responses_stored.c', 'api/responses_tools.c', 'api/service.c',
  'api/text_file.c', 'api/text_scores.c', 'api/tokenize.c', 'api/tool_results.c', 'api/tools.c',
  'api/translation.c', 'api/truncation.c', 'api/watch.c',

  'cli/bench.c', 'cli/bench_flags.c', 'cli/chat.c', 'cli/commands.c', 'cli/config_file.c',
  'cli/console.c', 'cli/console_flags.c', 'cli/dialogue.c', 'cli/doctor.c', 'cli/findings.c',
  'cli/generate.c', 'cli/help.c', 'cli/history_file.c', 'cli/line_editor.c', 'cli/llama_flags.c',
  'cli/logging.c', 'cli/options.c', 'cli/parser.c', 'cli/plan.c', 'cli/serve.c',
  'cli/serve_flags.c', 'cli/supervisor.c', 'cli/tune.c', 'cli/vllm_flags.c', 'cli/yaml_file.c',

  'web/web.c', web_files, openapi_bytes,
  c_args: version_flag,
  dependencies: [bench, civetweb, dependency('libcrypto'), dependency('libsystemd'),
    dependency('libcurl'), dependency('yaml-0.1'), dependency('libedit')])
server = declare_dependency(
  link_with: server_library, compile_args: version_flag, dependencies: bench)
