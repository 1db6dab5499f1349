executable('counting_tessera', 'counted_parser.c', '../../server/main.c',
  link_args: '-Wl,--wrap=json_parse', dependencies: server)
